"""What `wayside protect` reads and writes: a person's points, the crowd's places, and the protected trace."""

import calendar
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edge_agent.intake.checkins import Catalogue, CheckinData, Visits, read_checkins
from edge_agent.intake.checkins.records import MONDAY_S, Clock
from edge_agent.intake.settings import DAY_S
from edge_agent.protection.risk import Decoys
from edge_agent.tasks.places.atlas import Atlas
from fleet_core.arrays import Doubles
from fleet_core.artifact.folder import load_artifact
from fleet_core.errors import InputError
from fleet_core.settings import Settings

HOUR_S = 3600
MOST_POINTS = 1_000_000
LEAST_PLACES = 100
UNSEEN = 0.1  # the weight of a place with no visitors, in the model's unit: about one visitor


class Reading(Settings, frozen=True):
    """What `--set` may say."""

    data: CheckinData = CheckinData()


@dataclass(frozen=True)
class Trace:
    points: Doubles  # (n, 2), one for each visit
    visits: Visits
    clock: Clock
    notes: tuple[str, ...]


def read_trace(
    paths: list[Path], settings: CheckinData, person: str | None, most: int = MOST_POINTS
) -> Trace:
    """Positions come from the files themselves, as a home is in no catalogue. Files with none take the catalogue's."""
    settings = replace(settings, paths=tuple(map(str, paths)))
    checkins = read_checkins(replace(settings, catalogue=None))
    if not np.isfinite(checkins.catalogue.latitude).any():
        checkins = read_checkins(settings)
    people = checkins.people
    if person not in people and (person is not None or len(people) > 1):
        held = f"holds {len(people):,} people" if person is None else f"has no person {person!r}"
        raise InputError(f"{paths[0]}: {held}. Name one with --person, such as {next(iter(people))!r}")
    visits = people[person or next(iter(people))]
    points = positions(checkins.catalogue)[visits.place]
    placed = np.isfinite(points).all(axis=1)
    if not 0 < (total := visits.count[placed].sum()) <= most:
        raise InputError(f"{paths[0]}: {total:,} visits have a position. Give from 1 to {most:,}")
    rows = np.repeat(np.flatnonzero(placed), visits.count[placed])
    notes = [f"Check-ins with no position are left out: {(~placed).sum():,}."] * (not placed.all())
    return Trace(points[rows], visits.take(rows), checkins.clock, (*checkins.notes, *notes))


def positions(catalogue: Catalogue) -> Doubles:
    return np.stack([catalogue.latitude, catalogue.longitude], axis=1)


def decoys_from(catalogue: Catalogue, crowd: Path | None, rng: np.random.Generator) -> Decoys:
    """`crowd` is the folder of a `places` model. Without one, all places are taken to be equally busy."""
    places, weights = positions(catalogue), np.full(len(catalogue), UNSEEN)
    placed = np.isfinite(places).all(axis=1)
    if placed.sum() < LEAST_PLACES:
        raise InputError(
            f"the list of places has {placed.sum()} with a position. Give {LEAST_PLACES} or more"
        )
    if crowd:
        artifact, atlas = load_artifact(crowd), Atlas.of(catalogue)
        if artifact.manifest.task != "places":
            raise InputError(f"{crowd}: not a model of the task places. Give the artifact of such a job")
        atlas.check(artifact.manifest)
        weights += np.sinh(artifact.weights[artifact.manifest.spans[2].place][atlas.slots].clip(0, 20))
    return Decoys(places[placed], weights[placed], rng)


def as_csv(trace: Trace, protected: Doubles) -> bytes:
    """Positions and the hour, and nothing else: a name, a place's id or an exact time would undo the protection."""
    kept = np.isfinite(protected[:, 0])
    visits = trace.visits.take(kept)
    if trace.clock == "calendar":
        zone = "" if (trace.visits.local_s + MONDAY_S == trace.visits.time_s).all() else "Z"
        hours = (visits.time_s // HOUR_S).astype("datetime64[h]")
        head, times = "time,", [f"{hour}:00:00{zone}," for hour in hours]
    elif trace.clock == "weekly":
        days, seconds = np.divmod(visits.local_s, DAY_S)
        head = "day,hour,"
        times = [
            f"{calendar.day_name[day % 7]},{at // HOUR_S}," for day, at in zip(days, seconds, strict=True)
        ]
    elif trace.clock == "relative":
        head, times = "hour,", [f"{at // HOUR_S}," for at in visits.time_s]
    else:
        head, times = "", [""] * len(visits)
    rows = (f"{time}{lat:.5f},{lon:.5f}\n" for time, (lat, lon) in zip(times, protected[kept], strict=True))
    return f"{head}lat,lon\n{''.join(rows)}".encode()
