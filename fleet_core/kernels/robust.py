"""Coordinate-wise median and trimmed mean (Yin et al. 2018), by a sorting network over tiles of columns."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Floats, Ints
from fleet_core.kernels.jit import inlined, kernel, readable
from fleet_core.kernels.lanes import LANES, cast, load, reinterpret, replace_nan, store

_TILE = 4 * LANES  # columns sorted together
_CACHE_LINE = 64


def median(rows: Floats) -> Floats:
    """The median of each column of `rows[n, d]`. NaN sorts last, so a minority of them is outvoted."""
    return trimmed_mean(rows, max(len(rows) - 1, 0) // 2)


def trimmed_mean(rows: Floats, trim: int) -> Floats:
    """The mean of each column of `rows[n, d]`, less its `trim` smallest and `trim` largest values."""
    if rows.ndim != 2 or not 0 <= 2 * trim < len(rows):
        raise ValueError(f"cannot trim {trim} rows at each end of an array of shape {rows.shape}")
    n, d = rows.shape
    out = np.empty(d + _TILE, np.float32)
    spare = np.zeros(n * _TILE + _CACHE_LINE, np.int32)
    tile = spare[-spare.ctypes.data % _CACHE_LINE // 4 :][: n * _TILE]  # no vector straddles two lines
    _trimmed_mean(readable(rows, np.float32), sorting_network(n), int(trim), tile, out)
    return out[:d]


@functools.lru_cache(maxsize=32)
def sorting_network(n: int) -> NDArray[np.uint32]:
    """Pairs `[m, 2]` of rows to put in order, one after another: Batcher's merge exchange (Knuth 5.2.2M)."""
    pairs = [np.empty((0, 2), np.int64)]
    top = 1 << (n - 1).bit_length() >> 1
    p = top
    while p:
        q, r, distance = top, 0, p
        while distance:
            lower = np.flatnonzero(np.arange(n - distance) & p == r)
            pairs.append(np.stack([lower, lower + distance], axis=1))
            q, r, distance = q >> 1, p, q - p
        p >>= 1
    return np.concatenate(pairs).astype(np.uint32)


@inlined
def _flip_negatives(patterns: Any) -> Any:
    """Turns the bits of floats into integers of the same order, and back. Integers compare faster."""
    return patterns ^ patterns >> 31 & 0x7FFFFFFF


@kernel
def _trimmed_mean(rows: Floats, pairs: NDArray[np.uint32], trim: int, tile: Ints, out: Floats) -> None:
    n, d = tile.size // _TILE, out.size - _TILE
    edge = np.zeros(_TILE, np.float32)
    for start in range(0, d, _TILE):
        inside = start + _TILE <= d
        for row in range(n):
            for i in range(0 if inside else d - start):
                edge[i] = rows[row * d + start + i]
            for i in range(0, _TILE, LANES):
                some = load(rows, row * d + start + i) if inside else load(edge, i)
                some = replace_nan(some, np.nan)  # a NaN with its sign bit set would sort first
                store(tile, row * _TILE + i, _flip_negatives(reinterpret(some, np.int32)))
        for pair in range(len(pairs)):
            lower, upper = pairs[pair, 0] * _TILE, pairs[pair, 1] * _TILE
            for i in range(0, _TILE, LANES):
                a, b = load(tile, lower + i), load(tile, upper + i)
                store(tile, lower + i, min(a, b))
                store(tile, upper + i, max(a, b))
        for i in range(0, _TILE, LANES):
            total = cast(0, np.float64)
            for row in range(trim, n - trim):
                some = reinterpret(_flip_negatives(load(tile, row * _TILE + i)), np.float32)
                total = total + cast(some, np.float64)
            store(out, start + i, total * (1 / (n - 2 * trim)))
