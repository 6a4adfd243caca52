"""What the scheduler is worth, on PeMSD7(M) streamed over emulated boards.

    python -m hwtests.studies.scheduling [tune] [events] [stragglers] [--json FILE]

`tune` compares thresholds on the validation part and stops before the test part. The data is read from the
folder that WAYSIDE_DATA names.
"""

import argparse
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from coordinator.rounds.deadlines import Deadlines
from edge_agent.intake.graph import read_graph
from edge_agent.intake.reader import read_series
from edge_agent.scheduler.triggers import Trigger
from edge_agent.tasks.task import Signals
from edge_agent.tasks.traffic import Errors, Split
from firmware_profiles import load_profile
from fleet_core.arrays import Indices
from fleet_core.job.spec import LEAST_COHORT, Participation
from fleet_core.profile import Profile
from model_export.catalog import build_artifact
from wayside.report.traffic import pooled
from wayside.simulation.settings import load_simulation
from wayside.simulation.stream.replay import Replay
from wayside.simulation.stream.run import settle_stream, summarize
from wayside.simulation.stream.unit import MakeTrigger
from wayside.simulation.traffic.districts import split_sensors

Row = dict[str, Any]

DATA = ("data.start=2012-05-01", "data.step=5min", "data.days=weekdays", "stream.enabled=true")
STREAM = ("model=traffic-mlp", "devices=8", "stream.history=0.4", "training.final_rate_share=0.25")
THRESHOLDS = ((0.05, 0.25, 1), (0.05, 0.25, 3), (0.1, 0.3, 2))  # drift, congested share, days of new data
FINAL_RATE_SHARES = (0.05, 0.25, 0.5)
ALWAYS_HOURS = (3, 24)
TARGET_MARGINS = (0.05, 0.02, 0.01)  # above the uniform fleet's final error
MOST_ROUNDS = 80


class RandomGate(Trigger):
    """Opens by chance, blind to the data."""

    def __init__(self, settings: Participation, now: float, chance: float, rng: np.random.Generator) -> None:
        super().__init__(settings, now)
        self._chance, self._rng = chance, rng

    def weigh(self, signals: Signals, now: float) -> str | None:
        return "chance" if self._rng.random() < self._chance else None


class Patient(Deadlines):
    """Waits for every device."""

    def _hurried(self, version: int) -> bool:
        return False


class Study:
    def __init__(self, folder: Path, overrides: Sequence[str]) -> None:
        self._overrides = (*DATA, *overrides)
        data = load_simulation(None, self._overrides).data
        self.series = read_series(sorted(folder.glob("V_228*"))[:1], data)
        self.graph = read_graph(next(folder.glob("W_228*")), self.series.sensors, data)
        self.split = Split.of(len(self.series.values))
        self.board = load_profile("pi4")

    def replay(
        self, settings: Sequence[str], boards: Sequence[Profile] = (), trigger: MakeTrigger = Trigger
    ) -> Replay:
        simulation = settle_stream(load_simulation(None, [*settings, *self._overrides]), self.series)
        columns = split_sensors(len(self.series.sensors), simulation.devices or 0, self.graph)
        artifact = build_artifact(simulation.model, task="traffic", seed=simulation.seed, sensors=64)
        return Replay(
            simulation, artifact, self.series, self.graph, columns, boards or [self.board], trigger=trigger
        )

    def arm(self, name: str, *settings: str, trigger: MakeTrigger = Trigger, test: bool = True) -> Row:
        replay = self.replay([*STREAM, *settings], trigger=trigger)
        replay.play(self.split.steps if test else self.split.validation_end)
        costs = summarize(replay)
        row = {
            "arm": name,
            "validation_mae": _mae(replay, self.split.validation),
            "rounds": replay.run.round,
            "updates": costs.updates,
            "participation": costs.participation,
            "mb": sum(board.bytes_up + board.bytes_down for board in costs.boards) / 1e6,
            "training_s": costs.training_seconds,
            "steps": sum(board.steps for board in costs.boards),
        }
        return row | ({"test_mae": _mae(replay, self.split.test)} if test else {})


def tune(study: Study) -> Iterator[Row]:
    for share in FINAL_RATE_SHARES:
        always = ("participation.trigger=always", "participation.period_s=43200")
        name = f"always, every 12 h, final rate share {share}"
        yield study.arm(name, *always, f"training.final_rate_share={share}", test=False)
    for drift, share, days in THRESHOLDS:
        yield study.arm(
            f"drift {drift}, congested {share}, new data {days} d",
            f"participation.drift={drift}",
            f"participation.congested_share={share}",
            f"participation.new_data_s={days * 86_400}",
            test=False,
        )


def events(study: Study) -> Iterator[Row]:
    for hours in ALWAYS_HOURS:
        yield study.arm(
            f"always, every {hours} h",
            "participation.trigger=always",
            f"participation.period_s={hours * 3600}",
        )
    yield (triggered := study.arm("events"))
    # An open gate waits for a cohort and cannot open again meanwhile, so it needs a higher chance than its rate.
    devices = load_simulation(None, STREAM).devices or 0
    waiting = devices / LEAST_COHORT * sum(1 / (devices - seat) for seat in range(LEAST_COHORT))
    yield study.arm("random gate", trigger=_random(waiting * triggered["participation"]))
    yield study.arm("warm-up only", trigger=_random(0.0))


def stragglers(study: Study) -> Iterator[Row]:
    """Ten devices train back to back. The error is that of the newest version, on their held-out readings."""
    board = study.board
    slow = replace(board, cpu=replace(board.cpu, speed_estimate=board.cpu.speed_estimate / 10))
    settings = ("devices=10", f"participation.warm_rounds={MOST_ROUNDS}")
    uniform = study.replay(settings)
    _train(study, uniform, uniform.run.job.rounds, 0.0)
    targets = [(1 + margin) * _error(uniform, uniform.run.round) for margin in TARGET_MARGINS]
    yield _times("uniform", uniform, targets)
    for name, patient in (("a fifth slow", False), ("a fifth slow, all waited for", True)):
        replay = study.replay(settings, [board] * 4 + [slow])
        if patient:
            replay.run.deadlines = Patient(replay.run.job, replay.run.roster)
        _train(study, replay, MOST_ROUNDS, min(targets))
        yield _times(name, replay, targets)


def _train(study: Study, replay: Replay, rounds: int, target: float) -> None:
    replay.curve_examples = 4096
    run = replay.run
    replay.play(
        study.split.validation_end, lambda: run.round >= rounds or _error(replay, run.round) <= target
    )


def _error(replay: Replay, round_: int) -> float:
    """Over all devices, the slow ones too. Infinite until each has joined."""
    errors = [curve.get(round_, math.inf) for curve in replay.curves.values()]
    return float(
        np.average(errors, weights=[len(unit.district.series.sensors) for unit in replay.units.values()])
    )


def _times(name: str, replay: Replay, targets: Sequence[float]) -> Row:
    row: Row = {"arm": name}
    for margin, target in zip(TARGET_MARGINS, targets, strict=True):
        round_ = next((n for n in replay.closed_at if _error(replay, n) <= target), None)
        row[f"round_to_{margin:.0%}"] = round_
        row[f"seconds_to_{margin:.0%}"] = replay.closed_at[round_] if round_ else None
    boards = summarize(replay).boards
    return row | {"updates": [board.updates for board in boards], "steps": [board.steps for board in boards]}


def _random(chance: float) -> MakeTrigger:
    rng = np.random.default_rng(0)
    return lambda settings, now: RandomGate(settings, now, chance, rng)


def _mae(replay: Replay, origins: Indices) -> float:
    units = replay.units.values()
    return pooled(
        Errors.of(unit.forecast(origins), unit.district.series.values, origins) for unit in units
    ).mae


PARTS: dict[str, Callable[[Study], Iterator[Row]]] = {
    "tune": tune,
    "events": events,
    "stragglers": stragglers,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: events stragglers")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every arm")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"unknown part {unknown.pop()!r}. Choose from {', '.join(PARTS)}")
    folder = Path(os.environ.get("WAYSIDE_DATA", ""), "pemsd7m")
    if not (any(folder.glob("V_228*")) and any(folder.glob("W_228*"))):
        parser.error("set WAYSIDE_DATA to a folder that holds pemsd7m/V_228* and pemsd7m/W_228*")
    study, rows = Study(folder, arguments.set), []
    for part in arguments.parts or ("events", "stragglers"):
        for row in PARTS[part](study):
            rows.append({"part": part} | row)
            cells = (
                f"{key}={value:.5g}" if isinstance(value, float) else f"{key}={value}"
                for key, value in row.items()
            )
            print("  ".join(cells), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
