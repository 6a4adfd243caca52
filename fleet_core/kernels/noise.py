"""Discrete Gaussian noise from a cryptographic stream, within 2**-90 of exact in total variation per draw.

A draw takes one random bit for its sign, and looks 15 up in a table where each magnitude fills as many whole
cells as its probability pays for. The few cells left over stand for the remainders, and are settled by 128
more bits. Tables are computed in integers. A wide Gaussian is a sum of narrow ones on coarser and coarser
lattices. docs/kernels.md adds up the error.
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
from fleet_core.kernels.lanes import LANES, cast, largest, load, store
from fleet_core.kernels.stream import KeyStream

MIN_SIGMA = 0.5
MAX_SIGMA = 1e7

_CELLS = 1 << 15  # of one byte each, to fit the processor's first cache
_PRECISION = 192  # bits of the fixed-point weights
_TAIL_SIGMAS = 12
_WIDEST_TABLE = 80  # its sigma; about 0.5% of its cells are left over
_LATTICE = 16
_FINE_SIGMA = 2 * _LATTICE  # wide enough to smooth the next lattice over
_CHUNK = 1 << 18  # values at a time, so that their random bits stay in the cache
_LAG = 4 * LANES  # between looking magnitudes up and adding them, so that the processor overlaps the two
_RING = 2 * _LAG


class _Table(NamedTuple):
    cells: NDArray[np.uint8]
    settled: int  # the cells from here on are left over, and hold zero
    # Running totals of the magnitudes' remainders, as the two halves of 128-bit fractions.
    high: NDArray[np.uint64]
    low: NDArray[np.uint64]


def add_noise(values: Ints, sigma: float, stream: KeyStream) -> None:
    """Adds to each value, in place, an integer k drawn with weight `exp(-k**2 / (2 * sigma**2))`."""
    if not MIN_SIGMA <= sigma <= MAX_SIGMA:
        raise ValueError(f"sigma must be from {MIN_SIGMA} to {MAX_SIGMA:g} grid steps, not {sigma}")
    flat = writable(values, np.int32)
    buffer = np.empty(min(flat.size, _CHUNK), np.uint16)
    unsettled = np.empty(buffer.size + 1, np.uint32)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        draws = buffer[: chunk.size]
        for spacing, table in _tables(float(sigma)):
            stream.fill(draws)
            count = _look_up(chunk, spacing, draws, table.cells, table.settled, unsettled)
            more = stream.read(2 * count, np.uint64)
            _settle(chunk, spacing, draws, unsettled[:count], more, table.high, table.low)


@functools.lru_cache(maxsize=16)
def _tables(sigma: float) -> list[tuple[int, _Table]]:
    return [(spacing, _table(variance)) for spacing, variance in _terms(sigma)]


def _terms(sigma: float) -> Iterator[tuple[int, Fraction]]:
    """Spacings and variances of narrow Gaussians such that `sum(spacing**2 * variance) == sigma**2`."""
    spacing, variance = 1, Fraction(sigma) ** 2
    while variance > _WIDEST_TABLE**2:
        yield spacing, Fraction(_FINE_SIGMA**2)
        spacing, variance = spacing * _LATTICE, (variance - _FINE_SIGMA**2) / _LATTICE**2
    yield spacing, variance


def _weights(variance: Fraction) -> list[int]:
    """The weight of each magnitude from 0 on, both signs together, in fixed point."""
    with decimal.localcontext(decimal.Context(prec=80)):
        exponent = decimal.Decimal(-variance.denominator) / (2 * variance.numerator)
        ratio = int(exponent.exp() * (1 << _PRECISION))
    ratio_of_ratios = ratio * ratio >> _PRECISION
    weights = [1 << _PRECISION]
    for _ in range(math.ceil(_TAIL_SIGMAS * math.sqrt(variance))):
        weights.append(weights[-1] * ratio >> _PRECISION)
        ratio = ratio * ratio_of_ratios >> _PRECISION
    return weights[:1] + [2 * weight for weight in weights[1:]]


@functools.lru_cache(maxsize=16)
def _table(variance: Fraction) -> _Table:
    weights = _weights(variance)
    total = sum(weights)
    counts = [weight * _CELLS // total for weight in weights[:256]]
    cells = np.zeros(_CELLS, np.uint8)
    cells[: sum(counts)] = np.repeat(np.arange(len(counts)), counts)
    paired = itertools.zip_longest(weights, counts, fillvalue=0)
    *running, left_over = itertools.accumulate(weight * _CELLS - count * total for weight, count in paired)
    edges = [(part << 128) // (left_over + 1) for part in running]
    high = np.array([edge >> 64 for edge in edges], np.uint64)
    return _Table(cells, sum(counts), high, np.array([edge % (1 << 64) for edge in edges], np.uint64))


@kernel
def _look_up(
    values: Ints,
    spacing: int,
    draws: NDArray[np.uint16],
    cells: NDArray[np.uint8],
    settled: int,
    unsettled: NDArray[np.uint32],
) -> int:
    """Adds the noise of the settled draws, lists the others, and returns how many those are."""
    magnitudes = np.empty(_RING, np.uint8)
    whole, count = values.size // LANES * LANES, 0
    for at in range(-_LAG, whole, LANES):
        ahead = at + _LAG
        if ahead < whole:
            for i in range(LANES):
                cell = np.uint64(draws[np.uint64(ahead + i)] & _CELLS - 1)
                magnitudes[np.uint64((ahead & _RING - 1) + i)] = cells[cell]
        if at >= 0:
            some = load(draws, at)
            signs = cast(cast(some, np.int16), np.int32) >> 31
            noise = cast(load(magnitudes, at & _RING - 1), np.int32) * spacing
            store(values, at, load(values, at) + (noise ^ signs) - signs)
            if largest(some & _CELLS - 1) >= settled:
                for i in range(LANES):
                    unsettled[np.uint64(count)] = at + i
                    count += draws[np.uint64(at + i)] & _CELLS - 1 >= settled
    for i in range(whole, values.size):
        values[i] += cells[draws[i] & _CELLS - 1] * (spacing if draws[i] < _CELLS else -spacing)
        unsettled[count] = i
        count += draws[i] & _CELLS - 1 >= settled
    return count


@kernel
def _settle(
    values: Ints,
    spacing: int,
    draws: NDArray[np.uint16],
    unsettled: NDArray[np.uint32],
    more: NDArray[np.uint64],
    high: NDArray[np.uint64],
    low: NDArray[np.uint64],
) -> None:
    """The magnitude of an unsettled draw is the count of running totals that its 128 bits reach."""
    for j in range(unsettled.size):
        upper, lower = more[2 * j], more[2 * j + 1]
        k, span = 0, high.size
        while span > 1:
            half = span >> 1
            k += half * (high[np.uint64(k + half - 1)] < upper)
            span -= half
        while k < high.size and (high[k] < upper or (high[k] == upper and low[k] <= lower)):
            k += 1
        values[unsettled[j]] += k * (spacing if draws[unsettled[j]] < _CELLS else -spacing)
