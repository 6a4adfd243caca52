"""The baseline with everyone's choices in one place: the same likelihood and priors, with no limit on rounds."""

import math

import numpy as np

from edge_agent.tasks.choice.examples import log_probabilities
from edge_agent.tasks.choice.learner import summed_update
from edge_agent.tasks.examples import HELD_OUT, rows, size
from edge_agent.training.engine import Engine
from fleet_core.arrays import Batch, Floats
from fleet_core.estimation import NETWORK_SPREAD, as_weights, take_apart

NEWTON_STEPS = 50
BATCH = 256
SCHEDULES = ((0.01, 300), (0.01, 2000), (0.03, 2000))  # Adam's first rate, and its steps


def fit_centrally(engine: Engine, weights: Floats, everyone: Batch, rng: np.random.Generator) -> Floats:
    """With a network: Adam, by the schedule that does best on a held-out tenth, and then on all of the choices."""
    if engine.manifest.spans[2].place.stop == engine.manifest.shared:
        return _by_newton(engine, weights, everyone)
    order = rng.permutation(size(everyone))
    held, rest = (rows(everyone, part) for part in np.split(order, [math.ceil(HELD_OUT * len(order))]))
    best = max(
        SCHEDULES, key=lambda one: log_likelihood(engine, _by_adam(engine, weights, rest, one, rng), held)
    )
    return _by_newton(engine, _by_adam(engine, weights, everyone, best, rng), everyone)


def log_likelihood(engine: Engine, weights: Floats, batch: Batch) -> float:
    return float((log_probabilities(engine.predict(weights, batch)) * batch["chosen"]).sum())


def _by_newton(engine: Engine, start: Floats, batch: Batch) -> Floats:
    """On the coefficients, leaving any network as it is."""
    manifest, weights = engine.manifest, start.copy()
    first, second = (span.place for span in manifest.spans[:2])
    prior = float(manifest.settings["coefficient_spread"]) ** -2
    for _ in range(NEWTON_STEPS):
        gradient, information, _ = take_apart(summed_update(engine, weights, batch), manifest)
        covariance = np.linalg.pinv(information + prior * np.eye(len(gradient)), hermitian=True)
        step = covariance @ (gradient - prior * (weights - start)[first])
        weights[first] += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-5:
            break
    weights[second] = as_weights(covariance.astype(np.float64))
    return weights


def _by_adam(
    engine: Engine, start: Floats, batch: Batch, schedule: tuple[float, int], rng: np.random.Generator
) -> Floats:
    """The graph steps by SGD, which gives the gradient."""
    manifest, weights, count = engine.manifest, start.copy(), size(batch)
    rate, steps = schedule
    shared, network = manifest.shared, manifest.spans[2].place.stop
    mean, square = np.zeros((2, shared), np.float32)
    for step in range(1, steps + 1):
        gradient = summed_update(engine, weights, rows(batch, rng.permutation(count)[:BATCH]))
        gradient[manifest.spans[1].offset : network] = 0
        gradient[network:] -= weights[network:shared] * (min(BATCH / max(count, 1), 1) / NETWORK_SPREAD**2)
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        now = rate * (1 + math.cos(math.pi * step / steps)) / 2 * math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        weights[:shared] += now * mean / (np.sqrt(square) + 1e-8)
    return weights
