"""People with homes, haunts and habits, whose trips are written as a GeoLife folder.

Its numbers were fixed before any model was tuned. Change them, and the published figures no longer hold.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_agent.intake.settings import DAY_S
from edge_agent.intake.traces.geolife import DAYS_TO_1970
from edge_agent.intake.traces.trace import SIMULATED
from fleet_core.arrays import Doubles
from fleet_core.roads.network import Mode, Roads
from wayside.simulation.travellers.city import City, Course
from wayside.simulation.travellers.legs import Habits, travel
from wayside.simulation.travellers.motion import STEP_M, Logger, log

FIRST_DAY, DAYS = 19_786, 56  # from Monday, 4 March 2024
SAMPLING_S = (1, 2, 5, 10, 15, 30), (0.1, 0.25, 0.35, 0.12, 0.08, 0.1)
REACH_M = {"walk": 900.0, "bike": 2500.0, "bus": 4000.0, "car": 4500.0, "train": 6500.0}
LIKING = (0.7, 0.5, 0.8, 0.6, 0.4)  # a Dirichlet's: most people keep to two or three modes
HAUNTS, NEW_PLACES = 3, 0.4  # for each mode; and the share of trips that go somewhere else
LABEL_SLIP_S, WRONG_LABELS = 15.0, 0.02
HEADER = "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,My Track,0,0,2,8421376\n0\n"


@dataclass(frozen=True)
class Population:
    people: int = 182  # as in GeoLife, of whom as many have labels
    labelled: float = 0.38
    trips: float = 12.0  # the median person's
    inequality: float = 1.0  # the spread of that, on a log scale
    drivers: bool = False  # whether every trip is by car


DRIVERS = Population(people=150, labelled=0.0, trips=24.0, inequality=0.5, drivers=True)


@dataclass(frozen=True, eq=False)
class _Leg:
    mode: str
    time_s: Doubles  # of the fixes, on the local clock
    xy: Doubles
    span_s: tuple[float, float]


def write_population(roads: Roads, folder: Path, population: Population, seed: int) -> None:
    city = City(roads, np.random.default_rng([seed, 0]))
    ahead_s = 3600 * round(city.projection.lon / 15)
    for number in range(population.people):
        rng, home = np.random.default_rng([seed, 1, number]), folder / "Data" / f"{number:03}"
        (home / "Trajectory").mkdir(parents=True)
        labels = ["Start Time\tEnd Time\tTransportation Mode\n"]
        for legs in _trips(city, population, rng):
            time_s = np.concatenate([leg.time_s for leg in legs]) - ahead_s
            if len(time_s):
                degrees = city.projection.to_degrees(np.concatenate([leg.xy for leg in legs]))
                _write_plt(home / "Trajectory", time_s, degrees)
                labels += [_label(leg, ahead_s, rng) for leg in legs]
        if int((number + 1) * population.labelled) > int(number * population.labelled):
            (home / "labels.txt").write_text("".join(labels))
    (folder / SIMULATED).write_text(
        "These people, trips and traffic are simulated. Only the streets are real.\n"
    )


def _trips(city: City, population: Population, rng: np.random.Generator) -> Iterator[list[_Leg]]:
    habits, home = Habits.drawn(rng), city.places[rng.integers(len(city.places))]
    logger = Logger(int(rng.choice(SAMPLING_S[0], p=SAMPLING_S[1])), rng.lognormal(np.log(4), 0.4))
    liking, away_m = rng.dirichlet(LIKING), np.hypot(*(city.places - home).T)
    count = int(np.clip(round(population.trips * rng.lognormal(0, population.inequality)), 1, 3 * DAYS))
    known: dict[tuple[str, int], Course | None] = {}
    free_s = 0.0
    for start_s in _departures(count, rng):
        mode = "car" if population.drivers else str(rng.choice(list(REACH_M), p=liking))
        key = mode, int(rng.integers(HAUNTS)) if rng.random() > NEW_PLACES else HAUNTS + len(known)
        if key not in known:
            tried = rng.integers(len(away_m), size=40)
            place = tried[np.abs(away_m[tried] - REACH_M[mode] * rng.lognormal(0, 0.5)).argmin()]
            network = {"walk": Mode.WALK, "bike": Mode.BIKE}.get(mode, Mode.CAR)
            ends = rng.permutation(np.array([home, city.places[place]]))
            known[key] = city.course(network, ends, mode in ("bus", "train"), rng)
        if not (course := known[key]):
            continue
        legs, now_s = [], max(start_s, free_s)
        for own, part in _stretches(mode, len(course.xy), population.drivers, rng):
            movement = travel(own, course, part, habits, city.rush(now_s), rng)
            time_s, xy = log(movement, logger, rng)
            legs.append(_Leg(own, now_s + time_s, xy, (now_s, now_s + movement.time_s[-1])))
            now_s += np.ceil(movement.time_s[-1]) + 1
        free_s = now_s + 1800
        yield legs


def _departures(count: int, rng: np.random.Generator) -> list[float]:
    kind = rng.choice(3, count, p=(0.25, 0.25, 0.5))
    hour = np.choose(kind, [rng.normal(8, 1, count), rng.normal(17.8, 1.3, count), rng.uniform(5, 24, count)])
    return sorted(((FIRST_DAY + rng.integers(DAYS, size=count)) * DAY_S + np.round(hour * 3600)).tolist())


def _stretches(
    mode: str, points: int, door_to_door: bool, rng: np.random.Generator
) -> list[tuple[str, slice]]:
    """People walk to and from a stop, and at times to and from their car."""
    walks = mode in ("bus", "train") or (mode == "car" and not door_to_door and rng.random() < 0.3)
    first, last = (rng.uniform(120, 600, 2) / STEP_M).astype(int).tolist()
    if not walks or points < 2 * (first + last):
        return [(mode, slice(0, points))]
    return [
        ("walk", slice(0, first)),
        (mode, slice(first, points - last)),
        ("walk", slice(points - last, points)),
    ]


def _write_plt(folder: Path, time_s: Doubles, degrees: Doubles) -> None:
    stamps = np.datetime_as_string(time_s.astype("datetime64[s]")).tolist()
    rows = zip(degrees.tolist(), (time_s / DAY_S + DAYS_TO_1970).tolist(), stamps, strict=True)
    lines = [f"{at[0]:.6f},{at[1]:.6f},0,-777,{days:.10f},{t[:10]},{t[11:]}\n" for at, days, t in rows]
    (folder / f"{''.join(filter(str.isdigit, stamps[0]))}.plt").write_text(HEADER + "".join(lines))


def _label(leg: _Leg, ahead_s: int, rng: np.random.Generator) -> str:
    """People remember times roughly, and now and then the wrong mode."""
    ends = (np.array(leg.span_s) - ahead_s + rng.normal(0, LABEL_SLIP_S, 2)).astype("datetime64[s]")
    mode = str(rng.choice(list(REACH_M))) if rng.random() < WRONG_LABELS else leg.mode
    mode = {"car": "taxi", "train": "subway"}.get(mode, mode) if rng.random() < 0.4 else mode
    return "\t".join([*(str(end).replace("-", "/").replace("T", " ") for end in ends), mode]) + "\n"
