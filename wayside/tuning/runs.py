"""One simulation's figures, and the folder that keeps them so that no run is made twice."""

import math
import tempfile
from pathlib import Path
from typing import Literal

import msgspec

from fleet_core.errors import InputError
from fleet_core.storage import write_durably
from wayside.report.summary import Metrics, TrafficReport
from wayside.simulation.run import simulate
from wayside.simulation.settings import load_simulation
from wayside.tuning.jobs import Value


class Scores(msgspec.Struct, frozen=True):
    """On the test part, which a search never gets to see."""

    pooled: Metrics
    by_horizon: list[Metrics]
    step_seconds: int


class Figures(msgspec.Struct, frozen=True):
    validation: float  # the held-out error of what the devices serve
    bytes: int  # the whole fleet's, both ways
    epsilon: float | None  # the job's budget. None: no noise
    federated: bool  # False: no shared model went into service, and each device trained alone
    devices: int
    shared_weights: int
    test: Scores | None = None


class Run(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    number: int = 0  # of the trial in a search, or the seed in a comparison
    changes: dict[str, Value] = {}
    figures: Figures | None = None
    failure: str | None = None


def run_job(job: str, with_test: bool) -> Figures | str:
    """Simulates the text of a job file. If the job is refused, it returns the reason."""
    with tempfile.TemporaryDirectory(prefix="wayside-tune-") as folder:
        path = Path(folder, "job.toml")
        path.write_text(job, encoding="utf-8")
        try:
            simulation = load_simulation(path)
            report = simulate(simulation, Path(folder, "run"))
        except InputError as error:
            return str(error)
    if report.validation is None or not math.isfinite(report.validation):
        return "the run has no validation error to go by. Give data that leave devices some held-out records"
    test = None
    if with_test and isinstance(report, TrafficReport):
        test = Scores(
            _finite(report.test), list(map(_finite, report.by_horizon["test"])), report.step_seconds
        )
    return Figures(
        validation=float(report.validation),
        bytes=report.bytes_up + report.bytes_down,
        epsilon=simulation.privacy.budget if simulation.privacy.noised else None,
        federated=report.served_version > 0,
        devices=report.devices,
        shared_weights=report.shared_weights,
        test=test,
    )


def _finite(metrics: Metrics) -> Metrics:
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}


class Shelf:
    """Finished runs, a file each."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"{folder}: cannot write there ({error.strerror}). Give another --out") from None

    def get(self, name: str) -> Run | None:
        path = self._folder / f"{name}.json"
        return _read(path) if path.exists() else None

    def all(self) -> list[Run]:
        return sorted(map(_read, self._folder.glob("*.json")), key=lambda run: run.number)

    def put(self, name: str, run: Run) -> None:
        try:
            write_durably(self._folder / f"{name}.json", msgspec.json.encode(run) + b"\n", 0o666)
        except OSError as error:
            raise InputError(
                f"{self._folder}: cannot write there ({error.strerror}). Free some space"
            ) from None


def _read(path: Path) -> Run:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Run)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        raise InputError(
            f"{path}: damaged, or from another version of Wayside. Delete it, and that run is made again"
        ) from None
