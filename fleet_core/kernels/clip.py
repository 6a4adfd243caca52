"""Bounds an update's L2 norm, before rounding and after it.

Conditional rounding follows Kairouz, Liu and Steinke (2021), "The Distributed Discrete Gaussian Mechanism
for Federated Learning with Secure Aggregation", with their choice of beta = exp(-1/2).
"""

import math
from fractions import Fraction

import numpy as np

from fleet_core.arrays import Floats, Ints
from fleet_core.kernels.jit import readable, summing_kernel, writable
from fleet_core.kernels.quantize import round_to_grid

_ATTEMPTS = 64  # each fails with a chance of at most beta, so all do with one below 2e-14
_MARGIN = 1 - 2.0**-22  # covers rounding the factor, and each product, to float32
_LEAST_NORMAL = float(np.finfo(np.float32).smallest_normal)


def clip(values: Floats, bound: float) -> float:
    """Scales `values` in place to a norm of at most `bound`, and returns the norm they had.

    If any value is NaN or infinite, so is the returned norm, and all values become zero.
    """
    if not bound >= 0:
        raise ValueError(f"the bound must be zero or more, not {bound}")
    flat = writable(values, np.float32)
    norm = math.sqrt(_sum_of_squares(readable(flat, np.float32)))
    if not math.isfinite(norm):
        flat.fill(0)
    elif norm > bound:
        factor = float(bound) / norm * _MARGIN
        if min(factor, float(bound) * 2.0**-32) >= _LEAST_NORMAL:
            flat *= np.float32(factor)
        else:  # Subnormal numbers round too coarsely for the margin, so round toward zero.
            flat[:] = np.nextafter((flat * np.float64(factor)).astype(np.float32), np.float32(0))
    return norm


def rounded_norm_bound(clip_in_steps: float, count: int) -> float:
    """The norm that `count` values of norm `clip_in_steps` keep to, once rounded, at least 39% of the time."""
    root = math.sqrt(count)
    likely = math.sqrt(clip_in_steps**2 + count / 4 + clip_in_steps + root / 2)
    return min(likely, clip_in_steps + root)


def round_within(values: Floats, step: float, limit: int, norm_bound: float, seed: int) -> Ints:
    """`round_to_grid`, drawn again until the integers' norm is at most `norm_bound`.

    The bound holds for any input: the last resort is to clip to it and round toward zero.
    """
    if not 0 <= norm_bound < math.inf:
        raise ValueError(f"the norm bound must be finite and zero or more, not {norm_bound}")
    for attempt in range(_ATTEMPTS):
        rounded = round_to_grid(values, step, limit, int(seed) * _ATTEMPTS + attempt)
        if _within(rounded, norm_bound):
            return rounded
    steps = np.nan_to_num(readable(values, np.float32) / np.float64(step)).clip(-limit, limit)
    rounded = steps.astype(np.int32)
    if not _within(rounded, norm_bound):
        rounded = (steps * (norm_bound / np.linalg.norm(steps) * _MARGIN)).astype(np.int32)
    return rounded


def _within(integers: Ints, bound: float) -> bool:
    squares = _sum_of_squares(readable(integers, np.int32))
    if squares >= 2.0**53:  # No longer exact, so allow for the worst rounding error.
        squares *= 1 + integers.size * 2.0**-52
    return squares <= Fraction(float(bound)) ** 2


@summing_kernel
def _sum_of_squares(values: Floats | Ints) -> float:
    total = 0.0
    for i in range(values.size):
        total += np.float64(values[i]) * np.float64(values[i])
    return total
