"""Holds the trace generator against real traces and tower lists, and with --fit derives its radio constants.

WAYSIDE_DATA=... python -m hwtests.studies.cellular [--fit]
"""

import argparse
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from edge_agent.tasks.map_matching.hmm import climb
from edge_agent.tasks.map_matching.streets import Streets
from fleet_core.arrays import Doubles
from fleet_core.roads.geometry import Projection
from fleet_core.roads.osm import read_roads
from wayside.simulation.cellular.driving import Drivers
from wayside.simulation.cellular.radio import GAPS_S, TICK_S, Network, Radio, recorded_ticks, spacing_m

UNBROKEN_S = 60
FITTED = (
    *("error, 10th percentile (m)", "error, median (m)", "error, 90th percentile (m)"),
    *("handovers per km", "ping-pong share", "jump at a handover, median (m)"),
    "error of a minute's mean, median (m)",
)


def statistics(time_s: Doubles, phone: Doubles, tower: Doubles) -> dict[str, float]:
    """Of records in order of time, each with the phone's true position and its tower's."""
    gap_s, driven_m = np.diff(time_s), np.hypot(*np.diff(phone, axis=0).T)
    jump_m, error_m = np.hypot(*np.diff(tower, axis=0).T), np.hypot(*(tower - phone).T)
    unbroken = gap_s <= UNBROKEN_S
    visits = tower[np.r_[True, jump_m > 0]]
    minutes = pd.DataFrame(tower - phone).groupby(time_s // 60)
    means = minutes.mean()[minutes.size() >= 8].to_numpy()
    moving = (gap_s == TICK_S) & (driven_m > 4 * TICK_S)  # the real log has few records at lower speeds
    fitted = (
        *np.percentile(error_m, [10, 50, 90]),
        (unbroken & (jump_m > 0)).sum() / driven_m[unbroken].sum() * 1000,
        (visits[2:] == visits[:-2]).all(axis=1).mean(),
        np.median(jump_m[unbroken & (jump_m > 0)]),
        np.median(np.hypot(*means.T)),
    )
    found = dict(zip(FITTED, map(float, fitted), strict=True))
    found["error, 99th percentile (m)"] = float(np.percentile(error_m, 99))
    found["speed, median (m/s)"] = float(np.median(driven_m[moving]) / TICK_S)
    nearest = np.abs(np.log(gap_s[gap_s <= 120, None] / GAPS_S)).argmin(axis=1)
    return found | {
        f"share of gaps near {gap} s": float((nearest == i).mean()) for i, gap in enumerate(GAPS_S)
    }


def hangzhou(data: Path) -> tuple[dict[str, float], Doubles]:
    table = pd.read_csv(data / "hangzhou_cellular/signaling.csv.xz")
    stamps = pd.to_datetime((table.DAYS * 10**6 + table.TIMES).astype(str), format="%Y%m%d%H%M%S")
    projection = Projection.around(table[["LAT", "LNG"]])
    phone, tower = (projection.to_metres(table[[f"{of}LAT", f"{of}LNG"]]) for of in ("", "CELL"))
    return statistics(stamps.to_numpy("datetime64[s]").astype(float), phone, tower), np.unique(tower, axis=0)


def generated(streets: Streets, paths: Sequence[Doubles], radio: Radio, seed: int) -> dict[str, float]:
    network, rng = Network(streets, radio, np.random.default_rng(seed)), np.random.default_rng(seed + 1)
    rows = []
    for number, xy in enumerate(paths):
        ticks = recorded_ticks(len(xy), rng)
        towers = network.towers[network.serve(xy, rng)]
        rows.append(np.column_stack([number * 36_000 + ticks * TICK_S, xy[ticks], towers[ticks]]))
    records = np.concatenate(rows)
    return statistics(records[:, 0], records[:, 1:3], records[:, 3:])


def drive(streets: Streets, trips: int, seed: int) -> list[Doubles]:
    rng = np.random.default_rng(seed)
    drivers = Drivers(streets, rng)
    drives = [drivers.drive(rng) for _ in range(trips)]
    return [one.positions(streets, np.arange(0, one.times_s[-1, 1], TICK_S)) for one in drives]


def fit(streets: Streets, real: dict[str, float]) -> Radio:
    paths = drive(streets, 40, seed=100)

    def closeness(values: dict[str, float]) -> float:
        found = generated(streets, paths, replace(Radio(), **values), seed=100)
        return -sum(float(np.log(found[name] / real[name])) ** 2 for name in FITTED)

    free = {name: value for name, value in asdict(Radio()).items() if name != "spacing_m"}
    return replace(Radio(), **climb(closeness, free, sweeps=4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", action="store_true")
    data = Path(os.environ["WAYSIDE_DATA"])
    real, towers = hangzhou(data)
    streets = Streets(read_roads(data / "porto_alegre/poa_osm.pbf"))
    radio = fit(streets, real) if parser.parse_args().fit else Radio()
    ours = generated(streets, drive(streets, 200, seed=0), radio, seed=0)
    print(f"{radio}\n\n| | Hangzhou | Simulated |\n|---|---|---|")
    for name in real:
        print(f"| {name} | {real[name]:.3g} | {ours[name]:.3g} |")
    munich = pd.read_csv(data / "cell_towers/munich_opencellid.csv")[["lat", "lon"]].drop_duplicates()
    melbourne = pd.read_csv(data / "cell_towers/site-optus-melbCBD.csv")[["LATITUDE", "LONGITUDE"]]
    print("\n| From a tower to the next (m) | 10th percentile | Median | 90th |\n|---|---|---|---|")
    for name, sites in {
        "Hangzhou": towers,
        "Munich": Projection.around(munich).to_metres(munich),
        "Melbourne's centre": Projection.around(melbourne).to_metres(melbourne),
        "Simulated": Network(streets, radio, np.random.default_rng(0)).towers,
    }.items():
        print(
            f"| {name} | "
            + " | ".join(f"{m:.0f}" for m in np.percentile(spacing_m(sites), [10, 50, 90]))
            + " |"
        )


if __name__ == "__main__":
    main()
