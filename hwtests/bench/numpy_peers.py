"""The kernels' jobs in tuned NumPy: float32, in place, in cache-sized chunks, with all set-up done ahead.

Where it is not plain which way is fastest there are several, and the benchmark takes the best.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Floats, Ints
from fleet_core.kernels.prune import Mask
from fleet_core.kernels.quantize import BLOCK
from fleet_core.kernels.robust import sorting_network
from fleet_core.kernels.stream import KeyStream

# Chunk and tile sizes are the fastest of a sweep over powers of two.
CHUNK = 1 << 18
_fastest_generator = np.random.SFC64(0)


def quantize(values: Floats, bits: int) -> bytes:
    """The kernel's format, for whole blocks and 2, 4, 8 or 12 bits, with 16 random bits a value."""
    half = np.float32(((1 << bits) - 1) / 2)
    scales, packed = [], []
    scratch = np.empty(min(CHUNK, values.size), np.float32)
    starts = np.arange(0, scratch.size, BLOCK)
    for start in range(0, values.size, CHUNK):
        chunk = values[start : start + CHUNK]
        levels = np.abs(chunk, out=scratch[: chunk.size])
        peaks = np.maximum.reduceat(levels.view(np.int32), starts[: chunk.size // BLOCK])
        peaks = (peaks + 0xFFFF) & ~0xFFFF
        scales.append((peaks >> 16).astype(np.uint16).data)
        gains = half * np.float32(1 << 16) / np.maximum(peaks.view(np.float32), np.float32(2.0**-95))
        np.multiply(chunk, gains.repeat(BLOCK), out=levels)
        fixed = levels.astype(np.int32)
        fixed += int(half) << 16 | 1 << 15
        fixed += _fastest_generator.random_raw(chunk.size // 4).view(np.uint16)
        fixed >>= 16
        packed.append(_pack(fixed, bits).data)
    return b"".join(scales + packed)


def _pack(codes: Ints, bits: int) -> NDArray[np.uint8]:
    if bits == 12:
        pairs = codes.astype(np.uint16).view(np.uint32)
        out = np.empty(pairs.size, [("low", np.uint16), ("high", np.uint8)])
        out["low"], out["high"] = pairs | pairs >> 4 & 0xF000, pairs >> 20
        return out.view(np.uint8)
    packed = codes.astype(np.uint8)
    while bits < 8:
        couples = packed.view(np.uint16)
        couples |= couples >> 8 - bits
        packed, bits = couples.astype(np.uint8), 2 * bits
    return packed


def pruner(mask: Mask, chunk: int) -> Callable[[Floats, Floats, float], Floats]:
    """Pruning with error feedback, with the mask's indices worked out beforehand for each chunk."""
    indices = mask.indices()
    plan = []
    for start in range(0, mask.size, chunk):
        first, last = np.searchsorted(indices, [start, start + chunk])
        plan.append((slice(start, start + chunk), slice(first, last), indices[first:last] - start))

    def prune(update: Floats, residual: Floats, decay: float) -> Floats:
        kept = np.empty(mask.count, np.float32)
        for span, kept_span, places in plan:
            part = residual[span]
            part *= np.float32(decay)
            part += update[span]
            part.take(places, out=kept[kept_span], mode="wrap")
            part[places] = 0
        return kept

    return prune


def clip(values: Floats, bound: float) -> None:
    """By a float32 dot product, which is faster than the kernel's float64 sum and can overflow."""
    norm = math.sqrt(values @ values)
    if norm > bound:
        values *= np.float32(bound / norm)


def add_ziggurat_noise(values: Floats, sigma: float) -> None:
    """NumPy's own Gaussian: neither discrete nor cryptographic."""
    generator = np.random.Generator(_fastest_generator)
    for start in range(0, values.size, CHUNK):
        chunk = values[start : start + CHUNK]
        noise = generator.standard_normal(chunk.size, np.float32)
        noise *= np.float32(sigma)
        chunk += noise


def add_box_muller_noise(values: Floats, sigma: float, stream: KeyStream) -> None:
    """A continuous Gaussian from the cryptographic stream, for an even count of values."""
    for start in range(0, values.size, CHUNK):
        halves = values[start : start + CHUNK].reshape(2, -1)
        radius, angle = stream.read(halves.size, np.int32).astype(np.float32).reshape(2, -1)
        np.abs(radius, out=radius)
        radius += np.float32(0.5)
        radius *= np.float32(2.0**-31)
        np.log(radius, out=radius)
        radius *= np.float32(-2 * sigma**2)
        np.sqrt(radius, out=radius)
        angle *= np.float32(math.pi * 2.0**-31)
        for half, wave in zip(halves, (np.cos(angle), np.sin(angle)), strict=True):
            wave *= radius
            half += wave


def table_noise(sigma: float) -> Callable[[Ints, KeyStream], None]:
    """The kernel's own method, with one table and only float64 precision for the cells left over."""
    radius = math.ceil(12 * sigma)
    support = np.arange(-radius, radius + 1, dtype=np.int32)
    weights = np.exp(-0.5 * (support / sigma) ** 2)
    counts, remainders = np.divmod(weights / weights.sum() * (1 << 16), 1)
    cells = np.zeros(1 << 16, np.int32)
    settled = int(counts.sum())
    cells[:settled] = support.repeat(counts.astype(np.int64))
    edges = remainders.cumsum()[:-1] / remainders.sum() * 2.0**64

    def add_noise(values: Ints, stream: KeyStream) -> None:
        for start in range(0, values.size, CHUNK):
            chunk = values[start : start + CHUNK]
            draws = stream.read(chunk.size, np.uint16)
            chunk += cells.take(draws, mode="wrap")
            unsettled = np.flatnonzero(draws >= settled)
            chunk[unsettled] += support[edges.searchsorted(stream.read(unsettled.size, np.uint64))]

    return add_noise


def trimmed_mean_by_sort(rows: Floats, trim: int) -> Floats:
    """NumPy's vectorized sort, on transposed tiles. It beats `np.median` and `np.partition` by far."""
    n, d = rows.shape
    out = np.empty(d, np.float32)
    shares = np.full(n - 2 * trim, 1 / (n - 2 * trim), np.float32)
    for start in range(0, d, CHUNK // n):
        tile = rows[:, start : start + CHUNK // n].T.copy()
        tile.sort()
        np.matmul(tile[:, trim : n - trim], shares, out=out[start : start + len(tile)])
    return out


def trimmed_mean_by_network(rows: Floats, trim: int, width: int = 1 << 15) -> Floats:
    """The kernel's own method, by `np.minimum` and `np.maximum` on tiles."""
    n, d = rows.shape
    out = np.empty(d, np.float32)
    pairs = sorting_network(n).tolist()
    for start in range(0, d, width):
        tile = list(rows[:, start : start + width].copy())
        spare = np.empty_like(tile[0])
        for a, b in pairs:
            np.minimum(tile[a], tile[b], out=spare)
            np.maximum(tile[a], tile[b], out=tile[b])
            tile[a], spare = spare, tile[a]
        for row in tile[trim + 1 : n - trim]:
            tile[trim] += row
        np.divide(tile[trim], np.float32(n - 2 * trim), out=out[start : start + width])
    return out
