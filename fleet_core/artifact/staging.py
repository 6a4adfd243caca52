"""The plan of a model that needs other parties in mid-pass: its stages, and the exchanges between them."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from fleet_core.artifact.ports import Count, Demand, Port, Shape

MOST_STAGES = 64
MOST_STEPS = 4096
LOSS = "loss"  # the name of the last stage, and of its result
UPDATE_GRAPH = "update"

Kind = Literal["sum", "gather", "spread"]
Bound = Annotated[float, Meta(ge=1e-30, le=1e30)]

ADJOINT: dict[Kind, Kind] = {"sum": "sum", "gather": "spread", "spread": "gather"}
"""The exchange that carries the gradient of each kind back."""


class Call(msgspec.Struct, frozen=True, tag="call"):
    """Runs a stage on named arrays, at every member or at the hub."""

    stage: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    hub: bool = False


class Exchange(msgspec.Struct, frozen=True, tag="exchange"):
    """A `sum` of the members' arrays goes to all of them, and a `gather` to the hub alone.

    A `spread` takes the hub's array to the members. Values are clipped to `bound` on the way, and each
    example's gradient to `gradient_bound`.
    """

    kind: Kind
    source: str
    result: str
    bound: Bound = 64.0
    gradient_bound: Bound = 16.0

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.source,)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.result,)

    @property
    def hub(self) -> bool:
        """Whether the source is the hub's."""
        return self.kind == "spread"


Step = Call | Exchange


class Stage(msgspec.Struct, frozen=True):
    """A function of some weights and arrays. Its graphs serve every call of it."""

    name: str
    spans: tuple[Count, ...]  # by their places in the manifest. Its graphs take them joined in this order
    inputs: tuple[Port, ...]
    outputs: tuple[Shape, ...]  # all float32
    differentiated: tuple[Count, ...]  # the inputs whose gradients its backward graph gives
    draws: Demand = Demand()

    @property
    def learns(self) -> bool:
        """Whether any gradient passes through it, so that it has a backward graph."""
        return bool(self.spans or self.differentiated)


class Staging(msgspec.Struct, frozen=True):
    stages: Annotated[tuple[Stage, ...], Meta(max_length=MOST_STAGES)]
    plan: Annotated[tuple[Step, ...], Meta(min_length=1, max_length=MOST_STEPS)]  # it ends with the loss
    prediction: str

    @property
    def has_hub(self) -> bool:
        return any(step.hub for step in self.plan)

    def graph_names(self) -> list[str]:
        names = [UPDATE_GRAPH]
        for number, stage in enumerate(self.stages):
            ways = ["forward", *["backward"] * stage.learns, *["infer"] * bool(stage.draws.at(1))]
            names += [stage_graph(number, way) for way in ways]
        return names

    def shapes(self, ports: Sequence[Port]) -> dict[str, tuple[int, ...]]:
        """One example's shape for every named array. Raises ValueError if the plan does not hold together."""
        check_roles(self.plan, [port.name for port in ports])
        stages = {stage.name: stage for stage in self.stages}
        shapes = {port.name: port.shape for port in ports}
        for step in self.plan:
            if isinstance(step, Exchange):
                shapes[step.result] = shapes[step.source]
                continue
            stage = stages.get(step.stage)
            if (
                stage is None
                or [shapes[name] for name in step.inputs] != [port.shape for port in stage.inputs]
                or len(step.outputs) != len(stage.outputs)
                or any(place >= len(stage.inputs) for place in stage.differentiated)
            ):
                raise ValueError(f"a call of {step.stage!r} does not fit that stage")
            shapes |= zip(step.outputs, stage.outputs, strict=True)
        last = self.plan[-1]
        if not isinstance(last, Call) or last.outputs != (LOSS,) or last.inputs[:1] != (self.prediction,):
            raise ValueError("the plan does not end with the loss of its prediction")
        return shapes


def stage_graph(number: int, way: str) -> str:
    return f"stage{number}-{way}"


def check_roles(plan: Sequence[Step], given: Sequence[str]) -> dict[str, bool]:
    """Whether the hub holds each array that the plan makes. Raises ValueError if one is used out of place."""
    at_hub: dict[str, bool] = {}
    for step in plan:
        if not step.inputs or not step.outputs:
            raise ValueError("every step of the plan needs an input and an output")
        for name in step.inputs:
            if name not in at_hub and name not in given:
                raise ValueError(f"the plan uses {name!r} before anything makes it")
            if at_hub.get(name, step.hub) != step.hub:
                holder, way = ("the hub", "spread") if at_hub[name] else ("the members", "gather")
                raise ValueError(f"only {holder} can use {name!r}. Put a {way!r} exchange before its use")
        for name in step.outputs:
            if name in at_hub or name in given:
                raise ValueError(f"the plan names two arrays {name!r}")
            at_hub[name] = step.hub if isinstance(step, Call) else step.kind == "gather"
    return at_hub
