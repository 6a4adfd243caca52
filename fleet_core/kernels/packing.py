"""Packs integers into 1 to 32 bits each. Bit j of value i is bit `i * bits + j` of a little-endian stream."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleet_core.errors import ProtocolError
from fleet_core.kernels.jit import kernel, readable

Unsigned = NDArray[np.unsignedinteger[Any]]
_Longs = NDArray[np.uint64]


def packed_size(count: int, bits: int) -> int:
    """Bytes that `count` values take."""
    return (count * bits + 7) // 8


def narrowest(bits: int) -> type[np.unsignedinteger[Any]]:
    """The smallest unsigned type that holds `bits` bits."""
    if not 1 <= bits <= 32:
        raise ValueError(f"bits must be from 1 to 32, not {bits}")
    return np.uint8 if bits <= 8 else np.uint16 if bits <= 16 else np.uint32


def pack(values: Unsigned, bits: int) -> bytes:
    """The low `bits` bits of each value, with the last byte filled by zeros."""
    return bytes(packed_view(values, bits))


def packed_view(values: Unsigned, bits: int) -> memoryview:
    """As `pack`, without the last copy. It may share memory with `values`."""
    lanes = readable(values, narrowest(bits))
    if bits == 8 * lanes.itemsize:
        return lanes.view(np.uint8).data
    whole, rest = divmod(lanes.nbytes, 8)
    words = readable(lanes[: whole * 8 // lanes.itemsize].view(np.uint64), np.uint64)
    last = int.from_bytes(lanes.view(np.uint8)[8 * whole : 8 * whole + rest].data, "little")
    size = packed_size(lanes.size, bits)
    out = np.empty(size // 8 + 3, np.uint64)
    _pack(words, np.uint64(last), _plan(bits), out)
    return out.view(np.uint8)[:size].data


def unpack(data: bytes | memoryview, bits: int, count: int) -> Unsigned:
    """The inverse of `pack`, as a new array of the narrowest type that holds `bits`."""
    dtype = np.dtype(narrowest(bits))
    size = packed_size(count, bits)
    if count < 0 or len(data) != size:
        raise ProtocolError(f"{count} values of {bits} bits take {size} bytes, not {len(data)}")
    if bits == 8 * dtype.itemsize:
        return np.frombuffer(data, dtype).copy()
    stream = np.empty(size // 8 + 2, np.uint64)
    stream[-2:] = 0
    stream.view(np.uint8)[:size] = np.frombuffer(data, np.uint8)
    words = np.empty(packed_size(count, 8 * dtype.itemsize) // 8 + 1, np.uint64)
    _unpack(stream, _plan(bits), words)
    return words.view(dtype)[:count]


@functools.cache
def _plan(bits: int) -> _Longs:
    """How to close the gaps between the values in a 64-bit word, by merging neighbours three times.

    Holds the mask of the values' bits, the width of a closed word, then for each merge the mask of the
    upper neighbours and the gap below them. A word of fewer than 8 values leaves the last merges idle.
    """
    lane = 8 * np.dtype(narrowest(bits)).itemsize
    plan = [sum((1 << bits) - 1 << at for at in range(0, 64, lane)), 64 // lane * bits]
    for _ in range(3):
        upper = sum((1 << bits) - 1 << at for at in range(lane, 64, 2 * lane))
        plan += [upper, lane - bits if upper else 0]
        lane, bits = 2 * lane, 2 * bits
    return np.array(plan, np.uint64)


@kernel
def _pack(words: _Longs, last: np.uint64, plan: _Longs, out: _Longs) -> None:
    used, width, upper0, gap0, upper1, gap1, upper2, gap2 = plan
    position, pending = np.uint64(0), np.uint64(0)
    for i in range(words.size + 1):
        word = (words[i] if i < words.size else last) & used
        word = word & ~upper0 | (word & upper0) >> gap0
        word = word & ~upper1 | (word & upper1) >> gap1
        word = word & ~upper2 | (word & upper2) >> gap2
        filled = position & np.uint64(63)
        pending |= word << filled
        out[position >> np.uint64(6)] = pending
        position += width
        if filled + width >= np.uint64(64):
            pending = word >> (np.uint64(64) - filled)
    out[position >> np.uint64(6)] = pending


@kernel
def _unpack(stream: _Longs, plan: _Longs, words: _Longs) -> None:
    _, width, upper0, gap0, upper1, gap1, upper2, gap2 = plan
    one = np.uint64(1)
    for i in range(words.size):
        position = np.uint64(i) * width
        at, skip = position >> np.uint64(6), position & np.uint64(63)
        word = stream[at] >> skip | stream[at + one] << one << (np.uint64(63) - skip)
        words[i] = word & (one << width) - one
    for i in range(words.size):
        word = words[i]
        word = word & ~(upper2 >> gap2) | word << gap2 & upper2
        word = word & ~(upper1 >> gap1) | word << gap1 & upper1
        words[i] = word & ~(upper0 >> gap0) | word << gap0 & upper0
