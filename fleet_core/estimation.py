"""How a model's update carries what Newton's method and standard errors need, inside the same secure sum.

Such a model sets `server = "newton"` in its manifest, and its first three spans are those of `SPANS`. An update holds
the gradient of the device's log-likelihood. In place of the two covariances it holds the information matrix, and the
gradient's outer product with itself. The coordinator sums those, and publishes the covariances that follow.
"""

import math

import msgspec
import numpy as np

from fleet_core.arrays import Doubles, Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.errors import InputError

SPANS = ("coefficients", "covariance", "robust_covariance")
OUTER_WEIGHT = 0.1  # on the outer product, which would otherwise take up most of the clip
NETWORK_SPREAD = 1.0  # of the prior on any other shared weights
MOST_VARIANCE = 100.0  # in any direction. Near it, the data say nothing
UNDETERMINED = MOST_VARIANCE / 25  # a variance; the bound may be spread over that many coefficients


class Estimate(msgspec.Struct, frozen=True):
    """An error is None where the data do not determine the estimate."""

    estimate: float
    standard_error: float | None
    robust_standard_error: float | None

    def cells(self, digits: int = 4) -> list[str]:
        numbers = msgspec.structs.astuple(self)
        return ["undetermined" if number is None else f"{number:,.{digits}f}" for number in numbers]


def estimated(manifest: Manifest) -> int:
    """How many coefficients have their curvature beside them. None do in other models."""
    if manifest.settings.get("server") != "newton":
        return 0
    count = manifest.spans[0].size
    sizes = (count, *[count * (count + 1) // 2] * 2)
    if [(one.name, one.size) for one in manifest.spans[:3] if one.shared] != list(
        zip(SPANS, sizes, strict=True)
    ):
        raise InputError(f"{manifest.name} asks for Newton's method, so begin it with {', '.join(SPANS)}")
    return count


def take_apart(vector: Floats, manifest: Manifest) -> tuple[Doubles, Doubles, Doubles]:
    """The first three spans of weights or of an update: a vector, and two symmetric matrices."""
    first, second, third = (vector[span.place].astype(np.float64) for span in manifest.spans[:3])
    return first, _unfold(second), _unfold(third)


def as_weights(covariance: Doubles) -> Doubles:
    """Bounded, and as cube roots: a download is rounded by its largest values, which must not swamp the others."""
    values, vectors = np.linalg.eigh(covariance)
    bounded = vectors * values.clip(0, MOST_VARIANCE) @ vectors.T
    roots: Doubles = np.cbrt(bounded[np.triu_indices(len(covariance))])
    return roots


def estimates(weights: Floats, manifest: Manifest) -> tuple[Doubles, Doubles, Doubles]:
    """A trained model's coefficients, their covariance, and the one that is robust to dependence within a device."""
    coefficients, covariance, robust = take_apart(weights, manifest)
    return coefficients, covariance**3, robust**3


def named_estimates(weights: Floats, manifest: Manifest) -> dict[str, Estimate]:
    """By the lines of the manifest's setting `coefficients`."""
    values, *covariances = estimates(weights, manifest)
    names, found = str(manifest.settings.get("coefficients", "")).splitlines(), {}
    for n, value in enumerate(values.tolist()):
        known = covariances[0][n, n] < UNDETERMINED
        errors = (math.sqrt(max(one[n, n], 0)) if known else None for one in covariances)
        found[names[n] if n < len(names) else str(n + 1)] = Estimate(value, *errors)
    return found


def _unfold(triangle: Doubles) -> Doubles:
    """From the upper triangle, by rows."""
    size = math.isqrt(2 * triangle.size)
    matrix, (rows, columns) = np.empty((size, size)), np.triu_indices(size)
    matrix[rows, columns] = matrix[columns, rows] = triangle
    return matrix
