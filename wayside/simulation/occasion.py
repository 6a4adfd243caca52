"""What the caller of `simulate` asks for beside the settings, and the files that every runner leaves."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from coordinator.rounds.events import JobEvent
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact, save_artifact
from fleet_core.transport.mqtt import Broker
from wayside.report.summary import Report
from wayside.simulation.crew import Crew
from wayside.simulation.output import staged


@dataclass(frozen=True)
class Occasion:
    out: Path
    predictions: Path | None
    watch: Callable[[str | JobEvent], None]
    simulated_data: bool
    started: float
    detour: Callable[[Broker], Broker] | None
    crew: Crew

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)

    def publish(
        self,
        report: Report,
        page: str,
        artifact: Artifact,
        models: Mapping[str, Floats],
        write_predictions: Callable[[Path], None],
    ) -> None:
        """All of the files or none. `models` holds the artifact's weights, by the folder that each goes to."""
        with contextlib.ExitStack() as stack:
            stage = stack.enter_context(staged(self.out))
            if self.predictions:
                write_predictions(
                    stack.enter_context(staged(self.predictions.parent)) / self.predictions.name
                )
            for folder, weights in models.items():
                save_artifact(dataclasses.replace(artifact, weights=weights), stage / folder)
            (stage / "report.html").write_text(page, encoding="utf-8")
            (stage / "report.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
