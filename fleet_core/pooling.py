"""Models whose weights are statistics of a fleet: how each span follows from the sum of people's updates.

Such a model sets `server = "pooling"` in its manifest, and lists in `rules` one `span:rule` or `span:rule:other span`
for each shared span that moves. A span that no rule names only carries a statistic in updates, and stays as it is.
All of it reads released sums only, so it costs no privacy.
"""

import math

import numpy as np

from fleet_core.arrays import Floats
from fleet_core.artifact.manifest import Manifest, Span
from fleet_core.errors import InputError

LEAST_SHARE = 0.05  # of a round in a running mean, so that a job that goes on follows change
NOISED_SHARE = 0.25  # the same, for statistics that move with the weights
LONGEST_NEWTON_STEP = 0.5  # in any coefficient
LIKELY_STEP = 0.15  # the prior's standard deviation on a Newton step, which matters only under noise
STRENGTH = 0.25  # the power of its eigenvalue by which an axis of a subspace is scaled
MOMENTUM = 0.7
DESCENT_STEP = 0.003  # a span's root-mean-square change, at the start of a job. At 0.01 it oscillates
TRUSTED_NOISES = 3.0  # standard deviations of noise, below which a sum says little


def pooled(manifest: Manifest) -> bool:
    return manifest.settings.get("server") == "pooling"


class Pooling:
    """`velocity` holds the running means of the sums, laid out as the weights are."""

    def __init__(self, manifest: Manifest) -> None:
        spans = {span.name: span for span in manifest.spans if span.shared}
        self._rules: list[tuple[str, Span, Span]] = []
        for entry in str(manifest.settings.get("rules", "")).split():
            name, rule, other = [*entry.split(":"), "", ""][:3]
            span, partner = spans.get(name), spans.get(other or name)
            if not (span and partner and _fits(rule, span, partner)):
                raise InputError(f"{manifest.name} has a rule {entry!r} that does not fit its weights")
            self._rules.append((rule, span, partner))
        self.velocity = np.zeros(manifest.shared, np.float32)
        self.steps = 0

    def moved(self, weights: Floats, total: Floats, noise: float, done: float, reach: float = 1.0) -> Floats:
        """New shared weights, for the sum of a round's updates with `noise` in each value.

        `done` is the share of the job that has passed, and `reach` how far this round counts.
        """
        self.steps += 1
        new, recent = weights.copy(), NOISED_SHARE if noise else 1.0
        for rule, span, other in self._rules:
            old, own = (one[span.place].reshape(span.shape) for one in (weights, total))
            match rule:
                case "total":  # as its inverse sinh: a download is rounded by its largest values
                    blur = noise * math.sqrt(max(1 / self.steps, LEAST_SHARE))
                    value = np.arcsinh((self._mean(total, span, LEAST_SHARE * reach) - blur / 2).clip(0))
                case "subspace":
                    value = _leading_axes(own)
                case "newton":
                    value = old + reach * _newton_step(own, self._mean(total, other, recent * reach), noise)
                case "mean":
                    sums, sizes = (self._mean(total, one, recent * reach) for one in (span, other))
                    doubt = TRUSTED_NOISES * noise * math.sqrt(recent) + 1e-3
                    value = (sums + doubt * old) / (sizes.clip(0)[:, None] + doubt)
                case "share":
                    sizes = self.velocity[span.place].clip(0) + noise + 1e-3
                    value = sizes / sizes.sum()
                case _:
                    heading = self._mean(total, span, 1 - MOMENTUM)
                    rate = reach * DESCENT_STEP * (0.55 + 0.45 * math.cos(math.pi * min(done, 1)))
                    spread = math.sqrt(float(np.mean(heading**2))) + noise + 1e-2
                    value = old + np.float32(rate / spread) * heading
            new[span.place] = value.ravel()
        return new

    def _mean(self, total: Floats, span: Span, least_share: float) -> Floats:
        mean = self.velocity[span.place]
        mean += np.float32(max(1 / self.steps, least_share)) * (total[span.place] - mean)
        return mean.reshape(span.shape)


def _fits(rule: str, span: Span, other: Span) -> bool:
    return {
        "total": True,
        "descent": True,
        "share": len(span.shape) == 1,  # of the weights of a `mean` that is listed before it
        "subspace": len(span.shape) == 3 and span.shape[1] >= span.shape[2],
        "newton": len(span.shape) == 1 and other.shape == span.shape * 2,
        "mean": len(span.shape) == 2 and other.shape == span.shape[:1],
    }.get(rule, False)


def _leading_axes(products: Floats) -> Floats:
    """One step of subspace iteration in each block. No axis shrinks to nothing, or it could never recover."""
    axes, values, _ = np.linalg.svd(products, full_matrices=False)
    scaled: Floats = axes * (values[:, None, :] + np.float32(1e-2)) ** np.float32(STRENGTH)
    return scaled


def _newton_step(gradient: Floats, information: Floats, noise: float) -> Floats:
    """It fades out in directions where the curvature does not stand above the noise."""
    values, vectors = np.linalg.eigh((information + information.T) / 2)
    sure = (values - TRUSTED_NOISES * noise).clip(0)
    doubt = noise / LIKELY_STEP + 1e-3 * float(sure.max()) + 0.1
    step: Floats = vectors @ (vectors.T @ gradient * sure / (sure**2 + doubt**2))
    return step / max(float(np.abs(step).max()) / LONGEST_NEWTON_STEP, 1)
