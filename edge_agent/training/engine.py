"""Runs an artifact's graphs: training steps, predictions and per-example clipped gradients."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Batch, Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import GraphName, Port
from fleet_core.artifact.runtime import RUNTIME_ERRORS, Session, open_session
from fleet_core.errors import InputError

# The step graph flushes vanishing moments once a call. This many steps cannot take the rest down to
# denormal numbers, which some processors handle a hundred times slower.
STEPS_PER_CALL = 100
DRAWS_PER_CALL = 1 << 19
EXAMPLES_PER_CALL = 256  # bounds memory, and keeps activations in the cache

Feeds = dict[str, NDArray[Any]]
Seed = int | np.random.Generator | None


@dataclass
class TrainState:
    """One device's progress. Between calls, its owner may overwrite any part of `weights` in place."""

    weights: Floats  # (size,)
    moments: tuple[Floats, ...]  # Adam's two decaying sums, of gradients and of their squares; none for SGD
    steps: int = 0


class Engine:
    """Holds sessions and no training state, so any number of devices and threads may share one."""

    def __init__(self, artifact: Artifact, threads: int = 1) -> None:
        self.manifest = artifact.manifest
        self._graphs = artifact.graphs
        self._threads = threads
        self._shared = self.manifest.shared
        self._sessions: dict[tuple[GraphName, bool], Session] = {}
        # A lock each, so that a forecast never waits for the step graph to load.
        self._opening = {name: threading.Lock() for name in artifact.graphs}

    def start(self, weights: Floats) -> TrainState:
        """A fresh optimizer on a copy of `weights`."""
        own = self.checked(weights).copy()
        moments = 2 if self.manifest.optimizer == "adam" else 0
        return TrainState(own, tuple(np.zeros_like(own) for _ in range(moments)))

    def train(
        self,
        state: TrainState,
        examples: Batch,
        batch_size: int,
        learning_rate: float,
        anchor: Floats | None = None,
        proximal: float = 0.0,
        seed: Seed = None,
    ) -> float:
        """Takes a step on each whole run of `batch_size` examples, in place, and returns the mean loss.

        `proximal` pulls the shared weights toward `anchor`, as in FedProx; the loss leaves that term out.
        `seed` fixes the dropout masks, which still differ from step to step.
        """
        arrays, count = self.arrays(examples, self.manifest.ports)
        if not 1 <= batch_size <= count:
            raise InputError(
                f"cannot take batches of {batch_size} from {count} examples. Lower the batch size"
            )
        if proximal and (anchor is None or len(anchor) not in (self._shared, self.manifest.size)):
            raise InputError(f"a proximal term needs an anchor of {self._shared} shared weights")
        vectors = (state.weights, *state.moments)
        feeds: Feeds = dict(zip(("weights", "first_moment", "second_moment"), vectors, strict=False))
        feeds["learning_rate"] = np.array(learning_rate, np.float32)
        feeds["proximal"] = np.array([proximal] if proximal else [], np.float32)
        feeds["anchor"] = np.asarray(
            (state.weights if anchor is None else anchor)[: self._shared], np.float32
        )

        steps, draws = count // batch_size, self.manifest.draws.at(batch_size)
        stream = _stream(seed, state.steps) if draws else None
        total, most = 0.0, _rows_per_call(STEPS_PER_CALL, draws)
        for first in range(0, steps, most):
            taken = min(most, steps - first)
            rows = slice(first * batch_size, (first + taken) * batch_size)
            for name, array in arrays.items():
                feeds[name] = array[rows].reshape(taken, batch_size, *array.shape[1:])
            feeds["step_numbers"] = np.arange(state.steps + 1, state.steps + taken + 1, dtype=np.float64)
            if stream:
                feeds["draws"] = _draw(stream, taken, draws)
            *updated, losses = self.run("step", feeds, bool(proximal))
            for vector, new in zip(vectors, updated, strict=True):
                vector[:] = new
            state.steps += taken
            total += sum(losses.tolist())
        return total / steps

    def predict(self, weights: Floats, batch: Batch) -> Floats:
        """The model's output for each example, with dropout off."""
        arrays, count = self.arrays(batch, self.manifest.inputs)
        feeds: Feeds = {"weights": self.checked(weights)}
        predictions = np.empty((count, *self.manifest.output.shape), np.float32)
        for first in range(0, count, EXAMPLES_PER_CALL):
            rows = slice(first, first + EXAMPLES_PER_CALL)
            predictions[rows] = self.run("infer", feeds | {name: arrays[name][rows] for name in arrays})[0]
        return predictions

    def clipped_gradient(self, weights: Floats, examples: Batch, clip: float, seed: Seed = None) -> Floats:
        """The sum of the examples' gradients on the shared weights, each clipped to L2 norm `clip`.

        An example whose gradient is not finite adds nothing, so none can move the sum by more than `clip`.
        """
        if "clipped" not in self._graphs:
            raise InputError(f"{self.manifest.name} has no per-example step. Export it with --per-example")
        if not 0 < clip < math.inf:
            raise InputError(f"the clipping norm must be positive and finite, not {clip}")
        arrays, count = self.arrays(examples, self.manifest.ports)
        feeds: Feeds = {"weights": self.checked(weights), "clip": np.array(clip, np.float32)}
        draws = self.manifest.draws.at(1)
        stream = _stream(seed, 0) if draws else None
        total, most = np.zeros(self._shared, np.float32), _rows_per_call(EXAMPLES_PER_CALL, draws)
        for first in range(0, count, most):
            feeds |= {name: array[first : first + most, None] for name, array in arrays.items()}
            if stream:
                feeds["draws"] = _draw(stream, min(most, count - first), draws)
            total += self.run("clipped", feeds)[0]
        return total

    def run(self, graph: GraphName, feeds: Feeds, proximal: bool = False) -> list[NDArray[Any]]:
        try:
            if (graph, proximal) not in self._sessions:
                with self._opening[graph]:
                    if (graph, proximal) not in self._sessions:
                        session = open_session(self._graphs[graph], self._threads, proximal)
                        self._sessions[graph, proximal] = session
            return self._sessions[graph, proximal].run(None, feeds)
        except RUNTIME_ERRORS as error:
            raise InputError(
                f"{self.manifest.name}: its {graph} graph failed. Check that it fits this data: {error}"
            ) from None

    def checked(self, weights: Floats) -> Floats:
        if weights.shape != (self.manifest.size,):
            raise InputError(f"{self.manifest.name} has {self.manifest.size} weights, not {weights.shape}")
        return np.ascontiguousarray(weights, np.float32)

    def arrays(self, batch: Batch, ports: Sequence[Port]) -> tuple[Feeds, int]:
        """The ports' arrays under their names in the graph, and the number of examples."""
        arrays: Feeds = {}
        for port in ports:
            if port.name not in batch:
                raise InputError(f"{self.manifest.name} needs {port.name!r}, but got {', '.join(batch)}")
            array = batch[port.name]
            shape = batch[ports[0].name].shape[:1] + port.shape
            if (
                array.shape != shape
                or not array.ndim
                or not np.can_cast(array.dtype, port.dtype, "same_kind")
            ):
                raise InputError(
                    f"{self.manifest.name} needs {port.name!r} as {port.dtype} {shape}, "
                    f"but got {array.dtype} {array.shape}"
                )
            arrays[port.feed] = np.ascontiguousarray(array, port.dtype)
        return arrays, len(arrays[ports[0].feed])


def dropout_draws(seed: Seed, count: int) -> NDArray[np.uint16]:
    return _draw(_stream(seed, 0), 1, count).ravel()


def _rows_per_call(most: int, draws: int) -> int:
    return max(1, min(most, DRAWS_PER_CALL // max(draws, 1)))


def _stream(seed: Seed, steps: int) -> np.random.SFC64:
    if isinstance(seed, np.random.Generator):
        seed = int(seed.integers(1 << 63))
    return np.random.SFC64(None if seed is None else [seed % (1 << 64), steps])


def _draw(stream: np.random.SFC64, steps: int, each: int) -> NDArray[np.uint16]:
    """(steps, each) uniform 16-bit numbers. ONNX's own random operators repeat from session to session."""
    words = stream.random_raw(-(-steps * each // 4))
    return words.view(np.uint16)[: steps * each].reshape(steps, each)
