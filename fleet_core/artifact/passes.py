"""Runs a staged model's plan at one party: forward, and then backward from the loss.

A backward graph computes its stage again from the inputs, so only the arrays between stages are kept.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Batch, Floats, Indices
from fleet_core.artifact.manifest import Manifest
from fleet_core.artifact.ports import Port
from fleet_core.artifact.staging import ADJOINT, LOSS, Call, Exchange, Kind, Step, stage_graph

RunGraph = Callable[[str, dict[str, NDArray[Any]]], list[NDArray[Any]]]
Swap = Callable[[Kind, Floats | None, tuple[int, ...], float], Floats | None]
"""Does one exchange: takes its kind, this party's array if it sends one, the shape, and the bound on values.

It returns the result if this party receives it.
"""

ALL = slice(None)


def alone(kind: Kind, values: Floats | None, shape: tuple[int, ...], bound: float) -> Floats | None:
    """The exchange in a group of one."""
    return values


@dataclass
class Tape:
    """What one party keeps of one pass."""

    size: int
    weights: list[Floats]  # of each stage
    values: dict[str, NDArray[Any]]
    draws: dict[int, NDArray[np.uint16]] = field(default_factory=dict)  # by place in the plan
    gradients: dict[str, Floats] = field(default_factory=dict)


class Walk:
    def __init__(self, manifest: Manifest, run: RunGraph, swap: Swap, member: bool, hub: bool) -> None:
        """A party may be a member, the hub, or both."""
        assert manifest.staging
        self.manifest, self.staging = manifest, manifest.staging
        self._run, self._swap, self._plays = run, swap, {False: member, True: hub}
        self._shapes = self.staging.shapes(manifest.ports)
        self._numbers = {stage.name: number for number, stage in enumerate(self.staging.stages)}
        self._places = [[manifest.spans[at].place for at in stage.spans] for stage in self.staging.stages]
        self._backward = self._on_the_gradients_way()

    @property
    def widest(self) -> int:
        """The most values that one example puts into an exchange."""
        sources = [step.source for step in self.staging.plan if isinstance(step, Exchange)]
        return max((math.prod(self._shapes[name]) for name in sources), default=0)

    def ports(self, training: bool) -> list[Port]:
        """Those that this party must be given."""
        plan = self.staging.plan if training else self.staging.plan[:-1]
        used = {name for step in plan if self._plays[step.hub] for name in step.inputs}
        return [port for port in self.manifest.ports if port.name in used]

    def forward(self, weights: Floats, batch: Batch, size: int, draws: NDArray[np.uint16] | None) -> Tape:
        """Up to the prediction. Dropout is off without `draws`, which the calls use up in order."""
        joined = [np.concatenate([weights[:0], *(weights[at] for at in places)]) for places in self._places]
        tape, used = Tape(size, joined, dict(batch)), 0
        for place, step in enumerate(self.staging.plan[:-1]):
            if isinstance(step, Exchange):
                self._exchange(step.kind, tape.values, step.source, step.result, size, step.bound)
            elif self._plays[step.hub]:
                count = self.staging.stages[self._numbers[step.stage]].draws.at(size)
                if count and draws is not None:
                    tape.draws[place], used = draws[used : used + count], used + count
                outputs = self._call(tape, place, "infer" if count and draws is None else "forward")
                tape.values.update(zip(step.outputs, outputs, strict=True))
        return tape

    def loss(self, tape: Tape, parts: Sequence[Indices | slice] = (ALL,)) -> float | None:
        """Starts the way back from the sum of each part's own loss. None where another party has the loss."""
        place = len(self.staging.plan) - 1
        if not self._plays[self.staging.plan[place].hub]:
            return None
        total, slope = 0.0, np.zeros_like(tape.values[self.staging.prediction])
        tape.gradients[LOSS] = np.ones(tape.size, np.float32)
        for rows in parts:
            (repeated,) = self._call(tape, place, "forward", rows)
            slope[rows] = self._call(tape, place, "backward", rows)[0] / len(repeated)
            total += float(repeated[0])
        tape.gradients[self.staging.prediction] = slope
        return total

    def backward(self, tape: Tape, gain: float) -> Floats:
        """The gradient of all parties' losses on this party's weights. Gradients travel times `gain`."""
        total = np.zeros(self.manifest.size, np.float32)
        for place, step in self._backward:
            if isinstance(step, Exchange):
                sent = {"": self._gradient(tape, step.result) * np.float32(gain)}
                self._exchange(ADJOINT[step.kind], sent, "", step.source, tape.size, step.gradient_bound)
                found = {step.source: sent[step.source] / np.float32(gain)} if step.source in sent else {}
                _accumulate(tape.gradients, iter(found.items()))
            elif self._plays[step.hub]:
                slopes = self._descend(tape, place, step, total, ALL)
                wanted = self.staging.stages[self._numbers[step.stage]].differentiated
                _accumulate(tape.gradients, zip((step.inputs[at] for at in wanted), slopes, strict=True))
        return total

    def share_of(self, tape: Tape, rows: Indices) -> Floats:
        """What some rows added to the gradient that `backward` has given."""
        total = np.zeros(self.manifest.size, np.float32)
        for place, step in self._backward:
            if isinstance(step, Call) and self._plays[step.hub] and self._places[self._numbers[step.stage]]:
                self._descend(tape, place, step, total, rows)
        return total

    def _descend(
        self, tape: Tape, place: int, call: Call, total: Floats, rows: Indices | slice
    ) -> list[Floats]:
        """Adds the call's gradient on its weights to `total`, and returns those on its inputs."""
        slopes, places, used = (
            self._call(tape, place, "backward", rows),
            self._places[self._numbers[call.stage]],
            0,
        )
        for at in places:
            total[at] += slopes[-1][used : used + at.stop - at.start]
            used += at.stop - at.start
        return slopes[:-1] if places else slopes

    def _call(self, tape: Tape, place: int, way: str, rows: Indices | slice = ALL) -> list[Floats]:
        call = self.staging.plan[place]
        assert isinstance(call, Call)
        number = self._numbers[call.stage]
        ports = self.staging.stages[number].inputs
        feeds = {port.feed: tape.values[name][rows] for port, name in zip(ports, call.inputs, strict=True)}
        if self._places[number]:
            feeds["weights"] = tape.weights[number]
        if place in tape.draws:
            feeds["draws"] = tape.draws[place]
        if way == "backward":
            for at, name in enumerate(call.outputs):
                feeds[f"batch.slope{at}"] = self._gradient(tape, name)[rows]
        return self._run(stage_graph(number, way), feeds)

    def _gradient(self, tape: Tape, name: str) -> Floats:
        found = tape.gradients.get(name)
        return np.zeros((tape.size, *self._shapes[name]), np.float32) if found is None else found

    def _exchange(
        self, kind: Kind, arrays: dict[str, NDArray[Any]], source: str, result: str, size: int, bound: float
    ) -> None:
        sends, receives = self._plays[kind == "spread"], self._plays[kind == "gather"]
        if sends or receives:
            opened = self._swap(kind, arrays[source] if sends else None, (size, *self._shapes[result]), bound)
            if receives:
                assert opened is not None
                arrays[result] = opened

    def _on_the_gradients_way(self) -> list[tuple[int, Step]]:
        """The steps between some weight and the loss, last first. Every party finds the same."""
        moving: set[str] = set()
        for step in self.staging.plan:
            weighted = isinstance(step, Call) and self._places[self._numbers[step.stage]]
            if weighted or not moving.isdisjoint(step.inputs):
                moving.update(step.outputs)
        wanted, way = {self.staging.prediction} & moving, []
        for place, step in reversed(list(enumerate(self.staging.plan[:-1]))):
            if not wanted.isdisjoint(step.outputs):
                wanted |= moving.intersection(step.inputs)
                way.append((place, step))
        return way


def _accumulate(totals: dict[str, Floats], found: Iterator[tuple[str, Floats]]) -> None:
    for name, slope in found:
        totals[name] = totals[name] + slope if name in totals else slope
