"""Newton's method on summed gradients and curvature, for models laid out as `fleet_core.estimation` says.

It reads only what the secure sums release, so the standard errors that it publishes cost no further privacy.
"""

import math
from collections.abc import Sequence

import numpy as np

from coordinator.aggregation import shampoo
from coordinator.aggregation.damping import noise_in
from coordinator.aggregation.rules import combine
from coordinator.aggregation.sums import CohortSum
from fleet_core.arrays import Doubles, Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from fleet_core.estimation import NETWORK_SPREAD, OUTER_WEIGHT, as_weights, estimated, take_apart
from fleet_core.job.spec import Job

FULL_STEPS = 2  # under noise. Later steps shrink, and so average the noise away
LEAST_SHARE = 0.1
FAINTEST = 0.1  # the square of the noise, in a person's mean gradient, from which steps fade out
BESIDE_NETWORK = 0.3  # of a Newton step, where other weights are correcting the same errors
WARM_STEPS = 3
LAST_RATE_SHARE = 0.05
CLEAR_SLOPE = 3.0  # standard deviations of noise, past which a gradient shows that the steps have not arrived


class Newton:
    """`velocity` and `squares` hold all of its state, as a checkpoint expects.

    The first is laid out as the weights are: the last step, the two mean statistics, and the other weights' momentum.
    The second holds the variance that noise has left, the slope along the last step, and Shampoo's moments.
    """

    def __init__(self, job: Job, artifact: Artifact) -> None:
        manifest = artifact.manifest
        if job.compression.keep < 1:
            raise InputError(f"{manifest.name} needs whole updates. Set compression.keep = 1")
        if job.regions.mode != "off":
            raise InputError(f"{manifest.name} is estimated for a whole fleet. Submit a job for each region")
        self._job, self.manifest, self._count = job, manifest, estimated(manifest)
        self._start = artifact.weights[: self._count].astype(np.float64)
        self._others = [span for span in manifest.spans[3:] if span.shared]
        self._faintest = FAINTEST * (job.privacy.subjects if job.privacy.unit == "subject" else 1)
        self._prior = _positive(artifact, "coefficient_spread") ** -2
        self._network_step = _positive(artifact, "server_step")
        self.velocity = np.zeros(manifest.shared, np.float32)
        self.squares = np.zeros(2 + sum(shampoo.memory_for(span.shape) for span in self._others), np.float32)
        self.steps = 0

    def advance(
        self,
        believed: Sequence[tuple[CohortSum, float]],
        weights: Floats,
        round_: int,
        reach: float,
    ) -> Floats:
        """The change to the weights, for the mean of these sums."""
        self.steps += 1
        direction = combine([one for one, _ in believed], [weight for _, weight in believed], self._job.trust)
        noise, devices = noise_in(believed), sum(len(one.survivors) for one, _ in believed)
        share = max(2 / max(self.steps - FULL_STEPS + 2, 2), LEAST_SHARE) if noise else 1
        alone = not self._others or (noise and self.steps <= FULL_STEPS)  # a network is still warming up then
        share = reach * min(share, 1 if alone else BESIDE_NETWORK)
        first, second, third = (span.place for span in self.manifest.spans[:3])
        statistics = slice(second.start, third.stop)
        kept = reach * max(2 / (self.steps + 1), LEAST_SHARE) if noise else reach
        self.velocity[statistics] += (kept if self.steps > 1 else 1) * (direction - self.velocity)[statistics]
        self.squares[0] = (1 - share) ** 2 * self.squares[0] + (share * noise) ** 2

        change = np.zeros_like(direction)
        gradient = direction[first] - self._prior / devices * (weights[first] - self._start)
        change[first] = self._step(gradient, weights[first], devices, noise, share)
        left = self._way_left(gradient, change[first], devices, noise)
        change[second], change[third] = (
            as_weights(one + np.outer(left, left)) for one in self._covariances(devices)
        )
        change[statistics] -= weights[statistics]
        self._step_others(direction - weights / (devices * NETWORK_SPREAD**2), change, noise, round_)
        change[third.stop :] *= np.float32(reach)
        return change

    def _step(self, gradient: Doubles, weights: Floats, devices: int, noise: float, share: float) -> Doubles:
        last = self.velocity[: self._count]
        if not (noise or self._others) and gradient @ last < -self.squares[1] < -1e-4:
            last /= 2  # it overshot, and the likelihood now falls faster than it rose
            self.squares[1] /= 2
            return -last.astype(np.float64)
        values, vectors = np.linalg.eigh(take_apart(self.velocity, self.manifest)[1])
        firmness = values.clip(0) + self._prior / devices + noise + noise**2 / self._faintest
        step: Doubles = vectors @ (vectors.T @ gradient / firmness)
        step *= share
        step /= max(float(np.abs(step).max()) / (2 + float(np.abs(weights).max())), 1)
        last[:], self.squares[1] = step, gradient @ step
        return step

    def _way_left(self, gradient: Doubles, step: Floats, devices: int, noise: float) -> Doubles:
        """How far the maximum plainly still is. Short steps leave an estimate near its start, which is an error too."""
        values, vectors = np.linalg.eigh(take_apart(self.velocity, self.manifest)[1])
        values, slopes = values.clip(0) + self._prior / devices, vectors.T @ gradient
        clear = np.abs(slopes) > CLEAR_SLOPE * noise
        left: Doubles = vectors @ (clear * (slopes / values - vectors.T @ step))
        return left

    def _covariances(self, devices: int) -> tuple[Doubles, Doubles]:
        """The inverse information, and the sandwich over devices. Both include what privacy noise adds."""
        _, information, outer = take_apart(self.velocity, self.manifest)
        values, vectors = np.linalg.eigh(information)
        values = values.clip(0) + self._prior / devices
        root, inverse = vectors / np.sqrt(values), vectors / values @ vectors.T
        noise = float(self.squares[0])
        # Noise can make the outer product as small as it likes, so under noise it only ever widens the errors.
        excess, axes = np.linalg.eigh(
            root.T @ (outer / OUTER_WEIGHT + self._prior / devices * np.eye(self._count)) @ root
        )
        sandwich = root @ (axes * excess.clip(1 if noise else 0)) @ axes.T @ root.T
        added = noise * inverse @ inverse
        return inverse / devices + added, sandwich / devices + added

    def _step_others(self, gradient: Floats, change: Floats, noise: float, round_: int) -> None:
        """Level for the job's first half, and then falling. A matrix moves only as far as it stands out from noise."""
        server, floor = self._job.server, LAST_RATE_SHARE
        fall = floor + (1 - floor) * min(max(2 * (1 - round_ / self._job.rounds), 0), 1)
        rate = server.learning_rate * self._network_step * fall * min(self.steps / WARM_STEPS, 1)
        memory = self.squares[2:]
        for span in self._others:
            sides, size = shampoo.sides_of(span.shape), shampoo.memory_for(span.shape)
            own, velocity = gradient[span.place].astype(np.float64), self.velocity[span.place]
            velocity += (1 - server.momentum) * (own - velocity)
            heading = (server.momentum * velocity + (1 - server.momentum) * own).reshape(sides)
            clear = math.sqrt(max(1 - noise**2 / (float(np.mean(own**2)) + 1e-30), 0))
            step = shampoo.whiten(heading, own.reshape(sides), memory[:size], noise)
            change[span.place], memory = rate * clear * step.ravel(), memory[size:]


def _positive(artifact: Artifact, name: str) -> float:
    value = artifact.manifest.settings.get(name)
    if not isinstance(value, int | float) or not 1e-6 <= value <= 1e6:
        raise InputError(f"{artifact.manifest.name} needs the setting {name}, as a number above 0")
    return float(value)
