"""Coordinate-wise median and trimmed mean (Yin et al. 2018), by a sorting network over tiles of columns."""

import functools

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Floats
from fleet_core.kernels.jit import kernel, readable

_TILE = 64


def median(rows: Floats) -> Floats:
    """The median of each column of `rows[n, d]`. NaN counts as infinitely large."""
    return trimmed_mean(rows, max(len(rows) - 1, 0) // 2)


def trimmed_mean(rows: Floats, trim: int) -> Floats:
    """The mean of each column of `rows[n, d]`, less its `trim` smallest and `trim` largest values."""
    if rows.ndim != 2 or not 0 <= 2 * trim < len(rows):
        raise ValueError(f"cannot trim {trim} rows at each end of an array of shape {rows.shape}")
    out = np.empty(rows.shape[1], np.float32)
    tile = np.zeros(len(rows) * _TILE, np.float32)
    _trimmed_mean(readable(rows, np.float32), sorting_network(len(rows)), int(trim), tile, out)
    return out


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


@kernel
def _trimmed_mean(rows: Floats, pairs: NDArray[np.uint32], trim: int, tile: Floats, out: Floats) -> None:
    n, d = tile.size // _TILE, out.size
    totals = np.empty(_TILE, np.float64)
    for start in range(0, d, _TILE):
        width = min(_TILE, d - start)
        for row in range(n):
            for i in range(width):
                value = rows[np.uint64(row * d + start + i)]
                tile[np.uint64(row * _TILE + i)] = value if value == value else np.float32(np.inf)
        for pair in range(len(pairs)):
            for i in range(width):
                a, b = np.uint64(pairs[pair, 0] * _TILE + i), np.uint64(pairs[pair, 1] * _TILE + i)
                tile[a], tile[b] = min(tile[a], tile[b]), max(tile[a], tile[b])
        totals[:] = 0
        for row in range(trim, n - trim):
            for i in range(width):
                totals[i] += tile[np.uint64(row * _TILE + i)]
        for i in range(width):
            out[np.uint64(start + i)] = totals[i] / (n - 2 * trim)
