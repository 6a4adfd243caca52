"""The part of an agent that depends on its task: where records come from, and what it answers."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from edge_agent.rounds.learner import Learner
from edge_agent.serving.outlook import Model
from edge_agent.serving.web import Route
from edge_agent.tasks.task import LocalData
from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import Manifest
from fleet_core.job.spec import Job

Part = Callable[[threading.Event], None]
"""Runs on a thread of its own until the event is set."""


class Duty(Protocol):
    adapt_every_s: float  # of new records, after which the model in service is fine-tuned again

    @property
    def newest_s(self) -> int:
        """A time that moves on as records arrive."""

    @property
    def busy_since(self) -> float | None:
        """When the answer under way began, for the watchdog."""

    def prepare(self, job: Job, manifest: Manifest) -> LocalData:
        """Raises InputError if the job is not for these records, and NotYet while there are too few."""

    def specialize(self, learner: Learner, artifact: Artifact) -> Learner:
        """The task's own learner, in place of the plain one on the prepared records."""

    def take_in(self, learner: Learner) -> None:
        """On the training thread: lets the learner see what has arrived."""

    def serve(self, model: Model) -> None: ...

    def routes(self) -> Mapping[str, Route]: ...

    def parts(self) -> list[Part]: ...

    def describe(self) -> dict[str, Any]:
        """Its fields of the agent's report."""

    def chores(self) -> None:
        """Called every few seconds."""

    def interrupt(self) -> None:
        """The agent is about to stop."""

    def close(self) -> None: ...
