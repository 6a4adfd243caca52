"""Simulated subscribers and their trips, written as the files that real operators would bring."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from edge_agent.tasks.map_matching.folder import ROUTES, SIMULATED, TOWERS, TRACES
from edge_agent.tasks.map_matching.streets import Streets
from fleet_core.arrays import Doubles, Indices
from fleet_core.errors import InputError
from wayside.simulation.cellular.driving import Drive, Drivers
from wayside.simulation.cellular.radio import TICK_S, Network, Radio, recorded_ticks

FIRST_DAY_S = 1_772_409_600  # 2026-03-02
MOST_PEOPLE = 79_000  # the numbers that North America keeps for fiction
LABEL = "These towers, subscribers and trips are simulated. Only the roads are real.\n"


@dataclass(frozen=True)
class Population:
    operators: tuple[str, ...] = ("A", "B", "C")
    pairs: tuple[tuple[str, str], ...] = (("A", "B"), ("B", "C"))
    dual_sim: int = 400  # people for each pair
    single_sim: int = 100  # people for each operator
    trips: int = 1  # for each person

    def __post_init__(self) -> None:
        if not self.operators or len({name.casefold() for name in self.operators}) < len(self.operators):
            raise InputError("name each operator once")
        for name in self.operators:
            if not name.replace("_", "").isalnum():
                raise InputError(f"operator {name!r}: use only letters, digits and _ in the name")
        for pair in self.pairs:
            if len(pair) != 2 or len(set(pair) & set(self.operators)) != 2:
                raise InputError(
                    f"pair {'-'.join(pair)}: name two of the operators {', '.join(self.operators)}"
                )
        people = self.dual_sim * len(self.pairs) + self.single_sim * len(self.operators)
        if (
            min(self.dual_sim, self.single_sim) < 0
            or not 0 < people <= MOST_PEOPLE
            or not 0 < self.trips <= 100
        ):
            raise InputError(f"simulate from 1 to {MOST_PEOPLE:,} people, with 1 to 100 trips each")

    def people(self, rng: np.random.Generator) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Each person's phone number, and their operators."""
        cards: list[tuple[str, ...]] = [pair for pair in self.pairs for _ in range(self.dual_sim)]
        cards += [(name,) for name in self.operators for _ in range(self.single_sim)]
        for number, held in zip(rng.permutation(MOST_PEOPLE), cards, strict=False):
            yield f"+1{201 + number // 100}55501{number % 100:02}", held


def write_population(streets: Streets, folder: Path, population: Population, seed: int = 0) -> None:
    """Writes routes.csv, and for each operator a folder with towers.csv and traces.csv."""
    city, numbers, driving, radio = np.random.default_rng(seed).spawn(4)
    drivers = Drivers(streets, city)
    networks = {name: Network(streets, Radio(), city) for name in population.operators}
    routes: list[tuple[str, int, Doubles, Doubles]] = []
    records: dict[str, list[tuple[str, Indices, Indices]]] = {name: [] for name in networks}
    for person, operators in population.people(numbers):
        for day in range(population.trips):
            drive = drivers.drive(driving)
            start_s = FIRST_DAY_S + day * 86_400 + int(driving.integers(6 * 3600, 21 * 3600))
            at_s = _waypoints_s(drive)
            routes.append((person, day + 1, start_s + at_s, drive.positions(streets, at_s)))
            for name in operators:  # each card keeps its own beat
                ticks_s = np.arange(radio.integers(TICK_S), at_s[-1], TICK_S)
                serving = networks[name].serve(drive.positions(streets, ticks_s), radio)
                kept = recorded_ticks(len(ticks_s), radio)
                records[name].append((person, start_s + ticks_s[kept].astype(np.int64), serving[kept]))

    folder.mkdir(parents=True, exist_ok=True)
    (folder / SIMULATED).write_text(LABEL)
    _write_routes(streets, routes, folder / f"{ROUTES}.csv")
    for name, network in networks.items():
        (folder / name).mkdir(exist_ok=True)
        ids = np.array([f"{name}{number + 1}" for number in range(len(network.towers))])
        lat, lon = streets.roads.projection.to_degrees(network.towers).round(6).T
        pd.DataFrame({"tower": ids, "lat": lat, "lon": lon}).to_csv(
            folder / name / f"{TOWERS}.csv", index=False
        )
        rows = [
            (who, *row)
            for who, times, towers in records[name]
            for row in zip(times, ids[towers], strict=True)
        ]
        table = pd.DataFrame(rows, columns=["subscriber", "time", "tower"]).sort_values("time", kind="stable")
        table["time"] = pd.to_datetime(table["time"], unit="s")
        table.to_csv(folder / name / f"{TRACES}.csv", index=False)


def _waypoints_s(drive: Drive) -> Doubles:
    """As a GPS logger might give the route: its ends, and a point on every edge."""
    return np.asarray(np.r_[0, drive.times_s.mean(axis=1), drive.times_s[-1, 1]])


def _write_routes(streets: Streets, routes: list[tuple[str, int, Doubles, Doubles]], path: Path) -> None:
    people, trips, times, places = zip(*routes, strict=True)
    counts = [len(each) for each in times]
    lat, lon = streets.roads.projection.to_degrees(np.concatenate(places)).round(6).T
    columns = {"subscriber": np.repeat(people, counts), "trip": np.repeat(trips, counts)}
    stamps = pd.to_datetime(np.concatenate(times).round(), unit="s")
    pd.DataFrame(columns | {"time": stamps, "lat": lat, "lon": lon}).to_csv(path, index=False)
