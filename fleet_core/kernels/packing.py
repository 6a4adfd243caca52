"""Packs integers into 1 to 32 bits each. Bit j of value i is bit `i * bits + j` of a little-endian stream."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fleet_core.errors import ProtocolError
from fleet_core.kernels.jit import kernel, readable
from fleet_core.kernels.lanes import LANES, load, ramp, scatter, store

Unsigned = NDArray[np.unsignedinteger[Any]]
_Longs = NDArray[np.uint64]
_Bytes = NDArray[np.uint8]

_GROUP_BYTES = 8 * LANES
_BATCH = 16 * LANES  # words closed before they are joined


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
    narrow = readable(values, narrowest(bits))
    if bits == 8 * narrow.itemsize:
        return narrow.view(np.uint8).data
    size = packed_size(narrow.size, bits)
    out = np.empty(size + _GROUP_BYTES + 8, np.uint8)
    _pack(narrow.view(np.uint8), _plan(int(bits)), out)
    return out[:size].data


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
    _unpack(stream, _plan(int(bits)), words)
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
def _pack(source: _Bytes, plan: _Longs, out: _Bytes) -> None:
    used, width = plan[0], plan[1]
    upper0, gap0, upper1, gap1, upper2, gap2 = plan[2], plan[3], plan[4], plan[5], plan[6], plan[7]
    whole = source.size // _GROUP_BYTES * LANES
    tail = np.zeros(_GROUP_BYTES, np.uint8)
    for i in range(source.size - 8 * whole):
        tail[i] = source[8 * whole + i]
    words, last_words = source[: 8 * whole].view(np.uint64), tail.view(np.uint64)
    closed = np.zeros(1 + _BATCH, np.uint64)
    # A group fills whole bytes, so its words fall at the same places in every group.
    starts = ramp(np.uint64) * width
    places, shared = starts >> 3, starts & 7
    for first in range(0, whole + 1, _BATCH):
        stop = min(first + _BATCH, whole + 1)
        for at in range(first, stop, LANES):
            word = (load(words, at) if at < whole else load(last_words, 0)) & used
            word = word & ~upper0 | (word & upper0) >> gap0
            word = word & ~upper1 | (word & upper1) >> gap1
            store(closed, 1 + at - first, word & ~upper2 | (word & upper2) >> gap2)
        if width & 7:  # Then a word's first byte may also hold the top of the word before.
            for at in range(first + (stop - first - 1) // LANES * LANES, first - 1, -LANES):
                carried = (load(closed, at - first) << np.uint64(64) - width) >> 1 >> (shared ^ 63)
                store(closed, 1 + at - first, load(closed, 1 + at - first) << shared | carried)
        for at in range(first, stop, LANES):
            scatter(out, at // 8 * np.int64(width), places, load(closed, 1 + at - first))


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
