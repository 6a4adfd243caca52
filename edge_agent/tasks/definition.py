"""What defines a task on people's records. Built-in tasks and users' plug-ins are written the same way."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from msgspec.structs import replace

from edge_agent.rounds.crowd import Pooled
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.examples import Examples
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.job.spec import Job
from fleet_core.settings import Settings

CENTRAL_BATCH = 128


class TaskData(Settings, frozen=True):
    """The `[data]` table. A task with more to ask subclasses it."""

    PATH_KEYS: ClassVar = {"paths": ".+"}

    paths: tuple[str, ...] = ()


S = TypeVar("S", bound=TaskData)
R = TypeVar("R")


@dataclass(frozen=True)
class Dataset(Generic[R]):
    """What the files hold: a whole population in a simulation, and as a rule one person on a live device."""

    people: Mapping[str, R]  # each one's records, in whatever form `prepare` takes
    public: Any = None  # what every device may know, such as a catalogue of places
    districts: Mapping[str, str] = field(default_factory=dict)  # by person, for the report's spread
    notes: Sequence[str] = ()  # what was mended or left out
    simulated: bool = False


@dataclass(frozen=True)
class Context(Generic[S]):
    job: Job
    manifest: Manifest
    settings: S
    public: Any  # the data set's
    testing: bool  # whether to hold out a test part, as a simulation does


class Task(ABC, Generic[S, R]):
    """It has no state, takes no arguments and never imports torch."""

    name: ClassVar[str]
    headline: ClassVar[str]  # the measure that a report leads with
    settings: ClassVar[type[TaskData]] = TaskData
    defaults: ClassVar[Mapping[str, Any]] = {}  # job settings by dotted key, beside `private` mode
    model: ClassVar[str | None] = None  # a plug-in's default: `file.py:function`, beside the task's own file
    learner: ClassVar[type[Learner]] = Learner  # how a person's device trains and personalizes
    most_devices: ClassVar[int] = 2000  # by default, in a simulation. Beyond it, people share devices

    @abstractmethod
    def read(self, settings: S) -> Dataset[R]:
        """Raises InputError, naming file, place and fix, on bad input."""

    @abstractmethod
    def prepare(self, records: R, context: Context[S]) -> Examples:
        """One person's examples. Raises InputError if the artifact does not fit them."""

    def defaults_for(self, job: Job) -> Mapping[str, Any]:
        """Further defaults that depend on the rest of the job, such as its model or whether it has noise."""
        return {}

    def model_options(self, settings: S, dataset: Dataset[R] | None) -> Mapping[str, Any]:
        """Arguments for the model's builder. They reach every device, so a live job is given no data set."""
        return {}

    def train_centrally(
        self, job: Job, engine: Engine, weights: Floats, everyone: Pooled, rng: np.random.Generator
    ) -> Floats:
        """For the baseline `central`: the weights after training on all records at once, at the best of 20 stops."""
        steps = max(math.ceil(everyone.examples / CENTRAL_BATCH), 50)
        job = replace(job, rounds=20, training=replace(job.training, batch_size=CENTRAL_BATCH))
        rates = [job.learning_rate(stop) for stop in range(job.rounds)]
        return Learner(job, engine, weights, everyone, rng).best_of(weights, steps, rates)
