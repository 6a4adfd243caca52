"""Discrete Gaussian noise from a cryptographic stream, within 2**-96 of exact in total variation per draw.

A draw looks 16 random bits up in a table where each integer fills as many whole cells as its probability
pays for. The few cells left over stand for the remainders, and are settled by 128 more bits. Tables are
computed in integers. A wide Gaussian is a sum of narrow ones on coarser and coarser lattices
(Peikert 2010; Micciancio and Walter 2017). docs/kernels.md adds up the error.
"""

import decimal
import functools
import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Ints
from fleet_core.kernels.jit import kernel, writable
from fleet_core.kernels.stream import KeyStream

MIN_SIGMA = 0.5
MAX_SIGMA = 1e7

_CELLS = 1 << 16
_UNSETTLED = -(1 << 15)
_PRECISION = 192  # bits of the fixed-point weights
_TAIL_SIGMAS = 12
_WIDEST_TABLE = 128  # its sigma; under 1% of its cells are left over
_LATTICE = 16
_FINE_SIGMA = 2 * _LATTICE  # wide enough to smooth the next lattice over, to within 2**-105
_CHUNK = 1 << 16  # values at a time, so that their random bits stay in the cache


class _Table(NamedTuple):
    cells: NDArray[np.int16]
    # Running totals of the remainders of -radius .. radius - 1, as the two halves of 128-bit fractions.
    high: NDArray[np.uint64]
    low: NDArray[np.uint64]


def add_noise(values: Ints, sigma: float, stream: KeyStream) -> None:
    """Adds to each value, in place, an integer k drawn with weight `exp(-k**2 / (2 * sigma**2))`."""
    if not MIN_SIGMA <= sigma <= MAX_SIGMA:
        raise ValueError(f"sigma must be from {MIN_SIGMA} to {MAX_SIGMA:g} grid steps, not {sigma}")
    flat = writable(values, np.int32)
    terms = [(spacing, _table(variance)) for spacing, variance in _terms(float(sigma))]
    unsettled = np.empty(min(flat.size, _CHUNK), np.uint32)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        for spacing, table in terms:
            count = _look_up(chunk, spacing, stream.read(chunk.size, np.uint16), table.cells, unsettled)
            _settle(
                chunk, spacing, unsettled[:count], stream.read(2 * count, np.uint64), table.high, table.low
            )


def _terms(sigma: float) -> Iterator[tuple[int, Fraction]]:
    """Spacings and variances of narrow Gaussians such that `sum(spacing**2 * variance) == sigma**2`."""
    spacing, variance = 1, Fraction(sigma) ** 2
    while variance > _WIDEST_TABLE**2:
        yield spacing, Fraction(_FINE_SIGMA**2)
        spacing, variance = spacing * _LATTICE, (variance - _FINE_SIGMA**2) / _LATTICE**2
    yield spacing, variance


def _weights(variance: Fraction) -> list[int]:
    """`exp(-k**2 / (2 * variance))` in fixed point, for k from -radius to radius."""
    with decimal.localcontext(decimal.Context(prec=80)):
        exponent = decimal.Decimal(-variance.denominator) / (2 * variance.numerator)
        ratio = int(exponent.exp() * (1 << _PRECISION))
    ratio_of_ratios = ratio * ratio >> _PRECISION
    weights = [1 << _PRECISION]
    for _ in range(math.ceil(_TAIL_SIGMAS * math.sqrt(variance))):
        weights.append(weights[-1] * ratio >> _PRECISION)
        ratio = ratio * ratio_of_ratios >> _PRECISION
    return weights[:0:-1] + weights


@functools.lru_cache(maxsize=16)
def _table(variance: Fraction) -> _Table:
    weights = _weights(variance)
    total, radius = sum(weights), len(weights) // 2
    counts, remainders = zip(*(divmod(weight * _CELLS, total) for weight in weights), strict=True)
    cells = np.full(_CELLS, _UNSETTLED, np.int16)
    cells[: sum(counts)] = np.repeat(np.arange(-radius, radius + 1), counts)
    *running, left_over = itertools.accumulate(remainders)
    edges = [(part << 128) // (left_over + 1) for part in running]
    high = np.array([edge >> 64 for edge in edges], np.uint64)
    return _Table(cells, high, np.array([edge % (1 << 64) for edge in edges], np.uint64))


@kernel
def _look_up(
    values: Ints,
    spacing: int,
    draws: NDArray[np.uint16],
    cells: NDArray[np.int16],
    unsettled: NDArray[np.uint32],
) -> int:
    count = 0
    for i in range(values.size):
        cell = cells[draws[i]]
        if cell == _UNSETTLED:
            unsettled[np.uint64(count)] = i
            count += 1
        else:
            values[i] += cell * spacing
    return count


@kernel
def _settle(
    values: Ints,
    spacing: int,
    unsettled: NDArray[np.uint32],
    draws: NDArray[np.uint64],
    high: NDArray[np.uint64],
    low: NDArray[np.uint64],
) -> None:
    for j in range(unsettled.size):
        upper, lower = draws[2 * j], draws[2 * j + 1]
        passed, span = 0, high.size
        while span > 1:
            half = span >> 1
            passed += half * (high[np.uint64(passed + half - 1)] < upper)
            span -= half
        while passed < high.size and (
            high[passed] < upper or (high[passed] == upper and low[passed] <= lower)
        ):
            passed += 1
        values[unsettled[j]] += (passed - high.size // 2) * spacing
