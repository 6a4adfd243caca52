"""Unbiased stochastic rounding: to a scale per block for downloads, and to a public grid for uploads.

After QSGD (Alistarh et al. 2017). The dither is a keyed hash of each value's position, so it is
reproducible and needs no state. It is not secret, and no privacy claim rests on it.
"""

import hashlib
import math

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Floats, Ints, Words
from fleet_core.errors import ProtocolError
from fleet_core.kernels.jit import inlined, kernel, readable
from fleet_core.kernels.packing import Unsigned, narrowest, packed_size, packed_view, unpack

BLOCK = 64  # values to a 16-bit scale: a quarter of a bit each
MAX_LIMIT = 1 << 30

# Scales are bfloat16, the upper half of a float32.
_INFINITE_SCALE = 0x7F80
_LEAST_SCALE = 0x1000  # 2**-95: dividing 2**30 by a smaller one could overflow


def quantized_size(count: int, bits: int) -> int:
    """Bytes that `quantize` makes of `count` values."""
    return 2 * _blocks(count) + packed_size(count, bits)


def quantize(values: Floats, bits: int, seed: int) -> bytes:
    """Each block's scale, then each value as one of `2**bits` levels spaced evenly from -scale to scale."""
    _check_bits(bits)
    flat = readable(values, np.float32)
    scales = np.empty(_blocks(flat.size), np.uint16)
    codes = np.empty(flat.size, narrowest(bits))
    _encode(flat, bits, _key(seed), scales, codes)
    if scales.max(initial=0) >= _INFINITE_SCALE:
        raise ValueError("cannot quantize values that are NaN, infinite or beyond 3.38e38")
    return b"".join((scales.data, packed_view(codes, bits)))


def dequantize(data: bytes, bits: int, count: int) -> Floats:
    """The values that `quantize` stored. Their expectation over seeds is the original."""
    _check_bits(bits)
    size = quantized_size(count, bits)
    if count < 0 or len(data) != size:
        raise ProtocolError(f"{count} values quantized to {bits} bits take {size} bytes, not {len(data)}")
    scales = np.frombuffer(data, np.uint16, _blocks(count))
    if scales.max(initial=0) >= _INFINITE_SCALE:
        raise ProtocolError("a quantized block has a negative or non-finite scale")
    out = np.empty(count, np.float32)
    codes = unpack(memoryview(data)[scales.nbytes :], bits, count)
    _decode(codes, bits, (scales.astype(np.uint32) << 16).view(np.float32), out)
    return out


def round_to_grid(values: Floats, step: float, limit: int, seed: int) -> Ints:
    """`values / step`, rounded up or down at random without bias and clamped to +-limit. NaN gives 0."""
    if not 0 < step < math.inf or not 0 <= limit <= MAX_LIMIT:
        raise ValueError(f"need a positive, finite step and a limit from 0 to 2**30, not {step} and {limit}")
    out = np.empty(values.size, np.int32)
    _round(readable(values, np.float32), 1 / float(step), float(limit), _key(seed), out)
    return out


def _blocks(count: int) -> int:
    return -(-count // BLOCK)


def _check_bits(bits: int) -> None:
    if not 2 <= bits <= 16:
        raise ValueError(f"bits must be from 2 to 16, not {bits}")


def _key(seed: int) -> Words:
    """Hashed, so that neighbouring seeds give unrelated dither."""
    return np.frombuffer(hashlib.sha256(b"%d" % seed).digest(), np.uint32, 2)


@inlined
def _dither(position: int, key0: np.uint32, key1: np.uint32) -> np.uint32:
    """32 random bits, of which the high ones are the best mixed. Casts keep the arithmetic in 32 bits."""
    x = np.uint32(np.uint32(position) * np.uint32(0x9E3779B9) + key0)
    x = np.uint32(np.uint32(x ^ x >> np.uint32(16)) * np.uint32(0x21F0AAAD))
    return np.uint32(np.uint32(x ^ x >> np.uint32(15) ^ key1) * np.uint32(0x735A2D97))


@kernel
def _encode(values: Floats, bits: int, key: Words, scales: NDArray[np.uint16], codes: Unsigned) -> None:
    # Levels are found in fixed point, as a float32 would have too few bits left for the dither.
    fraction, spare = np.uint32((31 - bits) & 31), np.uint32((bits + 1) & 31)
    half = np.int32(((1 << bits) - 1) << (30 - bits))
    key0, key1 = key[0], key[1]
    patterns = values.view(np.uint32)
    for block in range(scales.size):
        start = block * BLOCK
        stop = min(start + BLOCK, values.size)
        peak = np.uint32(0)
        for i in range(start, stop):
            peak = max(peak, np.uint32(patterns[np.uint64(i)] & np.uint32(0x7FFFFFFF)))
        scale = max((np.int64(peak) + 0xFFFF) >> 16, _LEAST_SCALE)
        scales[block] = scale if peak else 0
        gain = np.float32(half) / np.uint32(scale << 16).view(np.float32)
        for i in range(start, stop):
            level = min(max(np.int32(values[np.uint64(i)] * gain), np.int32(-half)), half)
            codes[np.uint64(i)] = (
                np.uint32(level + half + np.int32(_dither(i, key0, key1) >> spare)) >> fraction
            )


@kernel
def _decode(codes: Unsigned, bits: int, scales: Floats, out: Floats) -> None:
    half = np.float32(((1 << bits) - 1) / 2)
    for block in range(scales.size):
        step = scales[block] / half
        for i in range(block * BLOCK, min((block + 1) * BLOCK, out.size)):
            out[np.uint64(i)] = (np.float32(codes[np.uint64(i)]) - half) * step


@kernel
def _round(values: Floats, gain: float, limit: float, key: Words, out: Ints) -> None:
    key0, key1 = key[0], key[1]
    for i in range(values.size):
        steps = np.float64(values[i]) * gain
        steps = steps if steps == steps else 0.0
        steps = min(max(steps, -limit), limit)
        below = np.floor(steps)
        chance = np.float64(np.int32(_dither(i, key0, key1) >> np.uint32(1))) * 2.0**-31
        out[i] = np.int32(below + (1.0 if chance < steps - below else 0.0))
