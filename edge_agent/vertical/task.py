"""What a task tells the parties: how an operator's records and a middle server's labels become arrays."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, NoReturn, Protocol, TypeVar

import msgspec

from edge_agent.intake.settings import DataSettings
from edge_agent.tasks.definition import Context, Task, TaskData
from edge_agent.vertical.post import Post
from fleet_core.arrays import Batch, Floats
from fleet_core.errors import InputError
from fleet_core.vertical.plan import Pair, Plan

DEFAULTS = {
    "privacy.unit": "subject",
    "training.batch_size": 128,
    "training.learning_rate": 0.02,
    "rounds": 10,
    "lockstep.patience_s": 3600,  # parties are started by hand, in different companies
}


class VerticalData(TaskData, frozen=True):
    """The `[data]` table. `paths` and `files` are each party's own, and the rest goes into the plan."""

    pairs: tuple[tuple[str, ...], ...] = ()  # each a middle server, then its two operators
    cloud: str | None = None
    intersection: Literal["ec", "rsa"] = "ec"
    sums: Literal["bgv", "masks"] = "bgv"
    encoders: Literal["shared", "own"] = "own"  # shared, where all operators' columns mean the same
    region: str | None = None  # of phone numbers without a country code
    files: DataSettings = DataSettings()  # how tables are written


class Case(msgspec.Struct, frozen=True, array_like=True):
    """One example, as an operator is told of it: whose it is, and when, if time matters."""

    person: str
    start_s: float = 0.0
    end_s: float = 0.0


class Records(Protocol):
    """An operator's."""

    @property
    def people(self) -> Collection[str]: ...

    def inputs(self, cases: Sequence[Case]) -> Batch:
        """The ports of the members' stages, one row for each case."""


class Labels(Protocol):
    """A middle server's."""

    @property
    def cases(self) -> Sequence[Case]: ...

    def ports(self, rows: Sequence[int], totals: Floats, epoch: int) -> Batch:
        """The hub's ports and targets for these cases. A row may depend on its own summed map and no other."""


Service = Callable[[Post, Pair], str]
"""Serves once, and returns a line for the terminal."""

H = TypeVar("H")
S = TypeVar("S", bound=VerticalData)


@dataclass(frozen=True)
class Holding(Generic[H]):
    """What a party has read."""

    held: H
    public: bytes = b""  # a digest of what all must have alike, such as the road map
    notes: Sequence[str] = field(default_factory=list)


class VerticalTask(Task[S, Any]):
    """Its model is `Staged`: the operators' stages, one gather, and the middle server's stages."""

    settings: ClassVar[type[TaskData]] = VerticalData
    defaults: ClassVar[Mapping[str, Any]] = DEFAULTS
    parts: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "split": {}
    }  # the exports, with the builder's options

    @abstractmethod
    def records(self, settings: S, plan: Plan) -> Holding[Records]:
        """At an operator. Ids go through `fleet_core.vertical.ids.normalize`."""

    @abstractmethod
    def labels(self, settings: S, plan: Plan) -> Holding[Labels]:
        """At a middle server."""

    def finish(self, plan: Plan, weights: Floats, out: Path) -> None:
        """May write more than the trained artifact, at each party that ends with a whole model."""

    def service(self, settings: S, plan: Plan, weights: Floats, out: Path | None) -> Holding[Service]:
        """A party's side of serving across a pair. Only the middle server is given `out`."""
        raise InputError(f"{self.name} does not serve across parties. Use the trained artifacts directly")

    def model_options(self, settings: S, dataset: object) -> NoReturn:
        self.read(settings)

    def read(self, settings: S) -> NoReturn:
        raise InputError(f"{self.name} is trained by operators and middle servers. See `wayside vertical`")

    def prepare(self, records: Any, context: Context[S]) -> NoReturn:
        self.read(context.settings)
