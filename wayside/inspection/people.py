"""The inspection of check-ins and GPS traces, as facts for JSON and as a page of plain text."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_agent.intake.checkins import CheckinData, read_checkins
from edge_agent.intake.checkins.records import MONDAY_S
from edge_agent.intake.table import listing
from edge_agent.intake.traces.reader import TraceReader
from edge_agent.intake.traces.settings import TraceData
from edge_agent.intake.traces.trace import MODES
from edge_agent.intake.traces.trips import trips_of
from fleet_core.arrays import Doubles, Indices
from fleet_core.errors import InputError
from fleet_core.roads.geometry import METRES_PER_DEGREE
from wayside.inspection.diversity import Diversity, Spread, diversity_of
from wayside.inspection.text import printable

CELL_M = 250  # a trace has no places, so squares of this side stand in for them
_UNDATED = {"relative": "minutes, without dates", "weekly": "weekday and hour only", "none": "none"}


@dataclass(frozen=True)
class Inspection:
    kind: str
    layout: str
    people: int
    records: int
    start: str | None  # on the local clock
    end: str | None
    centre: tuple[float, float] | None  # the median latitude and longitude
    details: dict[str, Any]  # what is particular to the kind
    lines: Sequence[str]  # the same for the page
    diversity: Diversity
    notes: Sequence[str]

    def as_json(self) -> dict[str, Any]:
        facts = dataclasses.asdict(self)
        inner = facts.pop("details") | facts.pop("diversity")
        del facts["lines"]
        return {**facts, **inner}


def inspect_checkins(settings: CheckinData) -> Inspection:
    checkins = read_checkins(settings)
    everyone, catalogue = list(checkins.people.values()), checkins.catalogue
    place, local_s, part = (
        np.concatenate([getattr(v, key) for v in everyone]) for key in ("place", "local_s", "part")
    )
    dated = checkins.clock == "calendar"
    start, end = _span([local_s.min() + MONDAY_S, local_s.max() + MONDAY_S]) if dated else (None, None)
    counts = np.bincount(part, minlength=3).tolist()
    split = dict(zip(("train", "validation", "test"), counts, strict=True)) if checkins.has_split else None
    source = "from a file of places" if catalogue.given else "gathered from the check-ins"
    kinds = catalogue.categories
    lines = [
        f"times        {f'from {start} to {end}' if dated else _UNDATED[checkins.clock]}",
        f"catalogue    {len(catalogue):,} places, {source}",
        f"categories   {f'{len(kinds):,}: {listing(kinds, 3)}' if kinds else 'none'}",
        *([f"split        {_counts(split)}"] if split else []),
    ]
    details = {
        "files": checkins.files,
        "clock": checkins.clock,
        "catalogue": len(catalogue),
        "catalogue_given": catalogue.given,
        "categories": len(kinds),
        "split": split,
    }
    centre = _centre(np.column_stack([catalogue.latitude, catalogue.longitude])[place])
    diversity = diversity_of([v.place for v in everyone], [v.count for v in everyone])
    sizes = len(everyone), len(place)
    return Inspection(
        "check-ins", checkins.layout, *sizes, start, end, centre, details, lines, diversity, checkins.notes
    )


def inspect_traces(settings: TraceData) -> Inspection:
    reader, trips, labelled = TraceReader(settings), 0, np.zeros(1 + len(MODES), np.int64)
    cells, centres, ends, steps_s = [], [], [], []
    for trace in filter(len, reader):
        cells.append(_cells_entered(trace.degrees))
        centres.append(np.median(trace.degrees, axis=0))
        ends += [trace.local_s[0], trace.local_s[-1]]
        steps_s += [np.median(np.diff(trace.time_s))] if len(trace) > 1 else []
        labelled += np.bincount(trace.mode + 1, minlength=len(labelled))
        trips += len(trips_of(trace))
    if not cells:
        raise InputError(f"{settings.paths[0]}: it holds no usable fixes. Check the file")
    (start, end), step_s = _span(ends), float(np.median(steps_s)) if steps_s else None
    modes = dict(zip(("unlabelled", *MODES), labelled.tolist(), strict=True))
    lines = [
        f"times        from {start} to {end}" + (f", as a rule {step_s:g} s apart" if step_s else ""),
        f"trips        {trips:,}",
        f"fixes        {_counts(modes)}",
        f"places       squares of {CELL_M} m; entering one is a visit",
    ]
    details = {
        "trips": trips,
        "step_seconds": step_s,
        "modes": modes,
        "cell_m": CELL_M,
        "simulated": reader.simulated,
    }
    layout = ", ".join(sorted(reader.layouts)) + (", simulated" if reader.simulated else "")
    diversity = diversity_of(cells, [np.ones_like(own) for own in cells])
    sizes, centre = (len(cells), int(labelled.sum())), _centre(np.array(centres))
    return Inspection("traces", layout, *sizes, start, end, centre, details, lines, diversity, reader.notes)


def describe_people(found: Inspection) -> str:
    diversity, each = found.diversity, found.diversity.visits_per_person
    centre = "unknown" if found.centre is None else "latitude {:.3f}, longitude {:.3f}".format(*found.centre)
    sections = {
        "Read": [
            f"{found.kind:<12} {found.records:,} records ({found.layout})",
            f"people       {found.people:,}",
            *found.lines,
            f"centre       {centre}",
        ],
        "Understood": [f"- {note}" for note in found.notes],
        "Diversity": [
            f"visits       {diversity.visits:,} to {diversity.places:,} places; "
            f"a person has {each.least:,.0f} to {each.most:,.0f}, median {each.median:,.0f}",
            f"horizontal   {_bits(diversity.horizontal_entropy)}: the entropy of a person's places",
            f"vertical     {_bits(diversity.vertical_entropy)}: the entropy of a place's visitors",
            f"sparsity     {diversity.sparsity:.2%}; {diversity.places_per_person:.2f} places a person, "
            f"{diversity.people_per_place:.2f} people a place",
        ],
    }
    blocks = [[title, *(f"  {line}" for line in body)] for title, body in sections.items() if body]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def _cells_entered(degrees: Doubles) -> Indices:
    """A stay counts once, so that the figures hardly depend on how often fixes are taken."""
    side = CELL_M / METRES_PER_DEGREE
    row = np.floor((degrees[:, 0] + 90) / side)
    column = np.floor((degrees[:, 1] + 180) * np.abs(np.sin((row + 0.5) * np.radians(side))) / side)
    cells = (row * 2**24 + column).astype(np.int64)
    return np.asarray(cells[np.diff(cells, prepend=-1) != 0], np.int64)


def _span(seconds: Sequence[float]) -> tuple[str, str]:
    return str(np.datetime64(int(min(seconds)), "s")), str(np.datetime64(int(max(seconds)), "s"))


def _centre(degrees: Doubles) -> tuple[float, float] | None:
    known = degrees[~np.isnan(degrees[:, 0])]
    return (float(np.median(known[:, 0])), float(np.median(known[:, 1]))) if len(known) else None


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _bits(spread: Spread) -> str:
    return f"{spread.mean:.2f} bits (quartiles {spread.lower_quartile:.2f} to {spread.upper_quartile:.2f})"
