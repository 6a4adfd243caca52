"""How well a neighbour can rebuild other devices' readings from the exchange of `traffic-mix`.

    python -m hwtests.studies.rebuilding DATA_FOLDER [--set los_loop] [--devices 8]

The neighbour is one member of the group. It has its own readings and every sum, and tries to tell the test
readings of all other devices. The time-of-day average needs the victims' training history, so the neighbour gets
it too: only as that average in the weaker case, and whole in the stronger one. The coordinator holds masked values
only, so it can do what the average does and no more.
"""

import argparse
from pathlib import Path

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import Split
from edge_agent.tasks.traffic.baselines import time_of_day_average
from edge_agent.tasks.traffic.neighbours import unit_rows
from fleet_core.arrays import Floats
from hwtests.studies.networks import NETWORKS, read_public
from wayside.simulation.traffic.districts import split_sensors
from wayside.simulation.traffic.table import mix_in_memory

NEIGHBOURS = 8  # members that try it, at most
SOURCES = 6  # series that a victim's reading is regressed on
RIDGES = (0.01, 0.1, 1.0, 10.0)
TRUSTS = (0.0, 0.25, 0.5, 0.75, 1.0)


def usual(series: Series, split: Split) -> Floats:
    """(T, N): the time-of-day average at every step."""
    return time_of_day_average(series, np.arange(len(series.values)), split.train_end)[:, 0]


def from_averages(seen: Floats, seen_usual: Floats, truth: Floats, average: Floats, split: Split) -> Floats:
    """Adds to a victim's average the surprise of the series whose average day looks most like it.

    How far to trust that is chosen, in the neighbour's favour, on the victims' validation readings.
    """
    day = slice(split.train_end)
    match = (unit_rows(average[day].T) @ unit_rows(seen_usual[day].T).T).argmax(axis=1)
    surprise = ((seen - seen_usual) / np.maximum(seen_usual.mean(axis=0), 1e-6))[:, match] * average.mean(
        axis=0
    )
    return _best([average + trust * surprise for trust in TRUSTS], truth, split, axis=None)


def from_history(seen: Floats, seen_usual: Floats, truth: Floats, average: Floats, split: Split) -> Floats:
    """Ridge regression of each victim's reading on its average and on the series that follow it best.

    It is reweighted toward the least absolute error, and each victim's ridge is chosen on validation readings.
    """
    train = slice(split.train_end)
    likeness = unit_rows((truth - average)[train].T) @ unit_rows((seen - seen_usual)[train].T).T
    guesses = np.repeat(average[None], 1 + len(RIDGES), axis=0)
    for victim, sources in enumerate(np.argsort(-likeness, axis=1)[:, :SOURCES]):
        columns = np.column_stack([average[:, victim], seen[:, sources], seen_usual[:, sources]])
        columns = (columns - columns[train].mean(axis=0)) / (columns[train].std(axis=0) + 1e-6)
        columns = np.column_stack([columns, np.full(len(columns), 100.0)])
        rows, wanted = columns[train], truth[train, victim]
        for place, ridge in enumerate(RIDGES, 1):
            weight = np.ones(len(rows))
            for _ in range(3):
                weighted = rows.T * (weight / weight.sum())
                solved = np.linalg.solve(
                    weighted @ rows + 0.1 * ridge * np.eye(rows.shape[1]), weighted @ wanted
                )
                weight = 1 / np.maximum(np.abs(rows @ solved - wanted), 1.0)
            guesses[place, :, victim] = columns @ solved
    return _best(list(guesses), truth, split, axis=0)


def _best(guesses: list[Floats], truth: Floats, split: Split, axis: int | None) -> Floats:
    held = slice(split.train_end, split.validation_end)
    choice = np.argmin([np.abs(guess - truth)[held].mean(axis=axis) for guess in guesses], axis=0)
    return np.asarray(np.choose(choice, guesses), np.float32)


def measure(series: Series, graph: Floats | None, devices: int) -> dict[str, float]:
    """Test MAE over the other devices' sensors, as a mean over neighbours."""
    split, values = Split.of(len(series.values)), series.values
    columns = split_sensors(len(series.sensors), devices, graph)
    mixers = mix_in_memory([series.select(own) for own in columns], split.train_end)
    average, test, errors = usual(series, split), slice(split.validation_end, None), []
    for member in np.unique(np.linspace(0, devices - 1, NEIGHBOURS).astype(int)):
        own, heard = columns[member], mixers[member].heard
        assert heard is not None
        areas = heard.means.shape[1]
        victims = np.setdiff1d(np.arange(len(series.sensors)), own)
        truth, known = values[:, victims], average[:, victims]
        guesses = {"time-of-day average": known}
        for seeing, seen in (
            ("alone", values[:, own]),
            ("with the sums", np.hstack([values[:, own], heard.means])),
        ):
            seen_usual = usual(Series(("",) * seen.shape[1], seen, series.times, series.step_s), split)
            guesses[f"knows the averages, {seeing}"] = from_averages(seen, seen_usual, truth, known, split)
            guesses[f"knows the history, {seeing}"] = from_history(seen, seen_usual, truth, known, split)
        errors.append({name: np.abs(guess - truth)[test].mean() for name, guess in guesses.items()})
    means = {name: float(np.mean([one[name] for one in errors])) for name in errors[0]}
    return {"areas": areas, **means}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", choices=NETWORKS, default="los_loop")
    parser.add_argument("--devices", type=int, default=8)
    asked = parser.parse_args()
    for name, value in measure(*read_public(asked.folder, asked.set), asked.devices).items():
        print(f"{name:36}{value:8.3g}")


if __name__ == "__main__":
    main()
