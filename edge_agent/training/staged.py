"""Trains and serves a staged model at one party of a group."""

import math

import numpy as np

from edge_agent.training.engine import Engine, Seed, TrainState, dropout_draws
from fleet_core.arrays import Batch, Floats, Indices
from fleet_core.artifact.passes import Swap, Tape, Walk
from fleet_core.artifact.staging import UPDATE_GRAPH
from fleet_core.errors import InputError

EXAMPLES_PER_PASS = 256
VALUES_PER_EXCHANGE = 1 << 20  # in predicting, which takes fewer examples at once to stay below it


class Passes:
    """Every party of the group makes the same calls, in the same order, on as many aligned examples."""

    def __init__(self, engine: Engine, exchange: Swap, member: bool = True, hub: bool = False) -> None:
        if engine.manifest.staging is None:
            raise InputError(f"{engine.manifest.name} has no stages. Build it on model_export.stages.Staged")
        self._engine, self.manifest = engine, engine.manifest
        self._walk = Walk(engine.manifest, engine.run, exchange, member, hub)

    def predict(self, weights: Floats, batch: Batch) -> Floats | None:
        """With dropout off. None at a party that does not hold the prediction."""
        found, most = [], max(min(EXAMPLES_PER_PASS, VALUES_PER_EXCHANGE // max(self._walk.widest, 1)), 1)
        for first in range(0, _size(batch), most):
            rows = {name: array[first : first + most] for name, array in batch.items()}
            found.append(self._forward(weights, rows, False).values.get(self._walk.staging.prediction))
        held = [part for part in found if part is not None]
        return np.concatenate(held) if held else None

    def gradient(self, weights: Floats, batch: Batch, seed: Seed = None) -> tuple[float | None, Floats]:
        """This party's loss, if it has one, and the gradient of all parties' losses on its weights."""
        tape = self._forward(weights, batch, True, seed)
        return self._walk.loss(tape), self._walk.backward(tape, gain=tape.size)

    def clipped_gradient(self, weights: Floats, batch: Batch, owners: Indices, clip: float) -> Floats:
        """The sum over people of each one's gradient on the shared weights, clipped to L2 norm `clip`.

        `owners` numbers the person behind each example. A gradient that is not finite adds nothing.
        """
        if not 0 < clip < math.inf:
            raise InputError(f"the clipping norm must be positive and finite, not {clip}")
        if self.manifest.draws.at(1):
            raise InputError(f"{self.manifest.name} cannot be clipped in stages with dropout. Leave that out")
        tape = self._forward(weights, batch, True)
        people = [np.flatnonzero(owners == owner) for owner in np.unique(owners)]
        self._walk.loss(tape, people)
        self._walk.backward(tape, gain=1)
        total = np.zeros(self.manifest.shared, np.float32)
        for rows in people:
            own = self._walk.share_of(tape, rows)[: len(total)]
            if math.isfinite(norm := float(np.linalg.norm(own))):
                total += own * np.float32(clip / max(norm, clip))
        return total

    def train(
        self,
        state: TrainState,
        examples: Batch,
        batch_size: int,
        learning_rate: float,
        anchor: Floats | None = None,
        proximal: float = 0.0,
        seed: Seed = None,
    ) -> float | None:
        """As `Engine.train`. A step whose exchange fails leaves `state` as the step before it did."""
        rng, losses = np.random.default_rng(seed), []
        for first in range(0, _size(examples) - batch_size + 1, batch_size):
            batch = {name: array[first : first + batch_size] for name, array in examples.items()}
            loss, gradient = self.gradient(state.weights, batch, rng)
            if proximal and anchor is not None:
                shared = slice(self.manifest.shared)
                gradient[shared] += np.float32(proximal) * (state.weights[shared] - anchor[shared])
            self.step(state, gradient, learning_rate)
            losses += [] if loss is None else [loss]
        return sum(losses) / len(losses) if losses else None

    def step(self, state: TrainState, gradient: Floats, learning_rate: float) -> None:
        """One step of the model's optimizer, in place."""
        vectors = (state.weights, *state.moments)
        feeds = dict(zip(("weights", "first_moment", "second_moment"), vectors, strict=False))
        numbers = {"learning_rate": np.array(learning_rate, "f4"), "step_number": np.array(state.steps + 1.0)}
        updated = self._engine.run(UPDATE_GRAPH, {**feeds, **numbers, "gradient": gradient})
        for vector, new in zip(vectors, updated, strict=True):
            vector[:] = new
        state.steps += 1

    def _forward(self, weights: Floats, batch: Batch, training: bool, seed: Seed = None) -> Tape:
        ports, size = self._walk.ports(training), _size(batch)
        arrays = self._engine.arrays(batch, ports)[0] if ports else {}
        draws = dropout_draws(seed, self.manifest.draws.at(size)) if training else None
        own = {port.name: arrays[port.feed] for port in ports}
        return self._walk.forward(self._engine.checked(weights), own, size, draws)


def _size(batch: Batch) -> int:
    """A hub that reads no port still needs some array, to know how many examples there are."""
    return len(next(iter(batch.values())))
