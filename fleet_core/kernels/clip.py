"""Bounds an update's L2 norm, before rounding and after it.

Conditional rounding follows Kairouz, Liu and Steinke (2021), "The Distributed Discrete Gaussian Mechanism
for Federated Learning with Secure Aggregation", with their choice of beta = exp(-1/2).
"""

import math
from fractions import Fraction

import numpy as np

from fleet_core.arrays import Floats, Ints
from fleet_core.kernels.jit import kernel, readable, writable
from fleet_core.kernels.lanes import LANES, cast, load, store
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
    flat, bound = writable(values, np.float32), float(bound)
    norm = math.sqrt(_sum_of_squares(readable(flat, np.float32)))
    if not math.isfinite(norm):
        flat.fill(0)
    elif norm * (1 + (flat.size + 4) * 2.0**-53) > bound:  # The sum may have rounded down.
        factor = min(bound / norm, 1) * _MARGIN
        if min(factor, bound * 2.0**-32) >= _LEAST_NORMAL:
            _scale(flat, np.float32(factor))
        else:  # Subnormal numbers round too coarsely for the margin, so round toward zero.
            flat[:] = np.nextafter((flat * np.float64(factor)).astype(np.float32), np.float32(0))
    return norm


def rounded_norm_bound(clip_in_steps: float, count: int) -> float:
    """The norm that `count` values of norm `clip_in_steps`, once rounded, meet at least 39% of the time."""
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


@kernel
def _sum_of_squares(values: Floats | Ints) -> float:
    half = values.size // (2 * LANES) * LANES
    front = back = cast(0, np.float64)
    for at in range(0, half, LANES):  # Memory serves two streams faster than one.
        a, b = cast(load(values, at), np.float64), cast(load(values, half + at), np.float64)
        front, back = front + a * a, back + b * b
    parts = np.empty(LANES, np.float64)
    store(parts, 0, front + back)
    total = 0.0
    for part in parts:
        total += part
    for i in range(2 * half, values.size):
        total += np.float64(values[i]) * np.float64(values[i])
    return total


@kernel
def _scale(values: Floats, factor: np.float32) -> None:
    """Retraces the steps of `_sum_of_squares`, to begin with what that has left in the cache."""
    half = values.size // (2 * LANES) * LANES
    for i in range(2 * half, values.size):
        values[i] *= factor
    for at in range(half - LANES, -1, -LANES):
        store(values, at, load(values, at) * factor)
        store(values, half + at, load(values, half + at) * factor)
