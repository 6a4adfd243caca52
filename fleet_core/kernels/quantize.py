"""Unbiased stochastic rounding: to a scale per block for downloads, and to a public grid for uploads.

After QSGD (Alistarh et al. 2017). The dither is a keyed hash of each value's position, so it is
reproducible and needs no state. It is not secret, and no privacy claim rests on it.
"""

import hashlib
import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleet_core.arrays import Floats, Ints, Words
from fleet_core.errors import ProtocolError
from fleet_core.kernels.jit import inlined, kernel, readable
from fleet_core.kernels.lanes import LANES, cast, floor, largest, load, ramp, reinterpret, replace_nan, store
from fleet_core.kernels.packing import Unsigned, narrowest, packed_size, packed_view, unpack

BLOCK = 64  # values to a 16-bit scale: a quarter of a bit each
MAX_LIMIT = 1 << 30

# Scales are bfloat16, the upper half of a float32.
_INFINITE_SCALE = 0x7F80
_LEAST_SCALE = 0x1000  # 2**-95: dividing 2**31 by a smaller one could overflow
_CHUNK = 1 << 18  # values at a time, so that their codes stay in the cache
_LAG = 4  # blocks between finding a scale and using it, so that the processor overlaps the two


def quantized_size(count: int, bits: int) -> int:
    """Bytes that `quantize` makes of `count` values."""
    return 2 * _blocks(count) + packed_size(count, bits)


def quantize(values: Floats, bits: int, seed: int) -> bytes:
    """Each block's scale, then each value as one of `2**bits` levels spaced evenly from -scale to scale."""
    bits = _checked(bits)
    flat, key = readable(values, np.float32), _key(seed)
    scales = np.empty(_blocks(flat.size), np.uint16)
    codes = np.empty(min(scales.size * BLOCK, _CHUNK), narrowest(bits))
    out = io.BytesIO(bytes(quantized_size(flat.size, bits)))  # hands its buffer over without a copy
    out.seek(scales.nbytes)
    for start in range(0, flat.size, _CHUNK):
        chunk = flat[start : start + _CHUNK]
        if _encode(chunk, start, bits, key, scales[start // BLOCK :], codes) >= _INFINITE_SCALE:
            raise ValueError("cannot quantize values that are NaN, infinite or beyond 3.38e38")
        out.write(packed_view(codes[: chunk.size], bits))
    out.seek(0)
    out.write(scales.data)
    return out.getvalue()


def dequantize(data: bytes, bits: int, count: int) -> Floats:
    """The values that `quantize` stored. Their expectation over seeds is the original."""
    bits = _checked(bits)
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
    out = np.empty(values.size + LANES, np.int32)
    _round(readable(values, np.float32), 1 / float(step), float(limit), _key(seed), out)
    return out[: values.size]


def _blocks(count: int) -> int:
    return -(-count // BLOCK)


def _checked(bits: int) -> int:
    if not 2 <= bits <= 16:
        raise ValueError(f"bits must be from 2 to 16, not {bits}")
    return int(bits)


def _key(seed: int) -> Words:
    """Hashed, so that neighbouring seeds give unrelated dither."""
    return np.frombuffer(hashlib.sha256(b"%d" % seed).digest(), np.uint32, 2)


@inlined
def _dither(position: int, key0: np.uint32, key1: np.uint32) -> Any:
    """32 random bits for each lane from `position` on."""
    x = ramp(np.uint32) * 0x9E3779B9 + (position * 0x9E3779B9 + key0)
    x = (x ^ x >> 16) * 0x21F0AAAD
    x = (x ^ x >> 15 ^ key1) * 0x735A2D97
    return x ^ x >> 16


@inlined
def _padded_tail(values: Floats, width: int) -> Floats:
    """What is left after the last whole group of `width` values, filled up with zeros."""
    tail = np.zeros(width, np.float32)
    for i in range(values.size % width):
        tail[i] = values[values.size // width * width + i]
    return tail


@kernel
def _encode(
    values: Floats, position: int, bits: int, key: Words, scales: NDArray[np.uint16], codes: Unsigned
) -> int:
    """Fills `scales` and `codes`, and returns the largest scale."""
    # Levels are in fixed point with 16 bits of fraction, as a float32 would leave too few for the dither.
    half = ((1 << bits) - 1) << 15
    reach = np.float32(half * (1 - 2.0**-22))  # short of `half`, so that no rounding error passes it
    key0, key1 = key[0], key[1]
    whole, blocks = values.size // BLOCK, (values.size + BLOCK - 1) // BLOCK
    tail = _padded_tail(values, BLOCK)
    gains = np.empty(blocks, np.float32)
    top = 0
    for block in range(-_LAG, blocks):
        ahead = block + _LAG
        if ahead < blocks:
            peaks = cast(0, np.uint32)
            for i in range(0, BLOCK, LANES):
                some = load(values, ahead * BLOCK + i) if ahead < whole else load(tail, i)
                peaks = max(peaks, reinterpret(some, np.uint32) & 0x7FFFFFFF)  # NaN comes out on top
            peak = np.int64(largest(peaks))
            scale = max(int(peak + 0xFFFF) >> 16, _LEAST_SCALE)
            scales[np.uint64(ahead)] = scale if peak else 0
            gains[np.uint64(ahead)] = reach / np.uint32(scale << 16).view(np.float32)
            top = max(top, scale)
        if block >= 0:
            gain = gains[np.uint64(block)]
            for pair in range(0, BLOCK, 2 * LANES):
                dither = _dither(position + block * BLOCK + pair, key0, key1)
                for i in range(0, 2 * LANES, LANES):
                    at = block * BLOCK + pair + i
                    some = load(values, at) if block < whole else load(tail, pair + i)
                    level = cast(cast(some * gain, np.int32), np.uint32) + half
                    store(codes, at, level + (dither & 0xFFFF) >> 16)
                    dither = dither >> 16
    return top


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
    tail = _padded_tail(values, LANES)
    for at in range(0, values.size, LANES):
        some = load(values, at) if at + LANES <= values.size else load(tail, 0)
        steps = min(max(replace_nan(cast(some, np.float64) * gain, 0), -limit), limit)
        # At most 2**30 and a fraction of 22 bits fit a float64, so a whole number is never rounded up.
        steps = steps + cast(cast(_dither(at, key0, key1) >> 10, np.int32), np.float64) * 2.0**-22
        store(out, at, floor(steps))
