"""The pruning mask that a cohort shares, and pruning with a decayed error-feedback residual."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fleet_core.arrays import Floats, Indices
from fleet_core.kernels.jit import kernel, readable, writable
from fleet_core.kernels.lanes import LANES, load, store

MAX_SIZE = (1 << 31) - 1

# Within a run of kept values, positions advance in fixed point. The error stays below 2**-31, and so below
# the 1 / count that could move an index.
_RUN = 64
_POINT = 42
_MAX_STRIDE = 1 << 13  # a run of longer strides would overflow 64 bits


@dataclass(frozen=True)
class Mask:
    """Keeps the share `keep` of `size` weights, evenly spaced, and moves along by one weight each turn.

    Every weight is kept at least once in any `ceil(size / count)` consecutive turns.
    """

    size: int
    keep: float
    turn: int

    def __post_init__(self) -> None:
        if not 0 < self.keep <= 1 or not 0 <= self.size <= MAX_SIZE:
            raise ValueError(f"need keep in (0, 1] and a size below 2**31, not {self.keep} and {self.size}")

    @cached_property
    def count(self) -> int:
        """How many weights are kept. One IEEE 754 product, so the same on every platform."""
        return math.ceil(self.size * self.keep)

    @cached_property
    def offset(self) -> int:
        """Kept value j is weight `(j * size + offset) // count`."""
        return int(self.turn) * self.count % max(int(self.size), 1)

    def indices(self) -> Indices:
        """Positions of the kept weights, ascending."""
        return (np.arange(self.count, dtype=np.int64) * self.size + self.offset) // max(self.count, 1)


def prune(update: Floats, mask: Mask, residual: Floats | None, decay: float) -> Floats:
    """The kept values of `update + decay * residual`. What is not kept replaces `residual`, in place."""
    if update.size != mask.size or (residual is not None and residual.size != mask.size):
        raise ValueError(f"the mask is for {mask.size} weights; the update and the residual must match it")
    flat = readable(update, np.float32)
    if residual is None:
        return flat.copy() if mask.count == mask.size else flat.take(mask.indices())
    kept = np.empty(mask.count, np.float32)
    _prune(flat, writable(residual, np.float32), float(decay), mask.offset, kept)
    return kept


def spread(kept: Floats, mask: Mask) -> Floats:
    """A full vector with the kept values in their places and zeros between."""
    if kept.size != mask.count:
        raise ValueError(f"the mask keeps {mask.count} values, not {kept.size}")
    out = np.zeros(mask.size, np.float32)
    out[mask.indices()] = kept
    return out


@kernel
def _prune(update: Floats, residual: Floats, decay: float, offset: int, kept: Floats) -> None:
    size, count = update.size, kept.size
    if count == 0:
        return
    whole, part = divmod(size, count)
    run = _RUN if whole < _MAX_STRIDE else 1
    stride = np.uint64((whole << _POINT) + math.ceil(part / count * 2.0**_POINT) + 1)
    factor, done = np.float32(decay), 0
    for first in range(0, count, run):
        last = min(first + run, count)
        stop = size if last == count else (last * size + offset) // count
        # One stretch at a time, so that the gather below finds it still in the cache.
        while done < stop and done + LANES <= size:
            store(residual, done, load(update, done) + load(residual, done) * factor)
            done += LANES
        while done < stop:
            residual[done] = update[done] + residual[done] * factor
            done += 1
        start, part = divmod(first * size + offset, count)
        position = np.uint64(math.ceil(part / count * 2.0**_POINT) + 1)
        for j in range(first, last):
            at = np.uint64(start) + (position >> np.uint64(_POINT))
            kept[np.uint64(j)] = residual[at]
            residual[at] = 0
            position += stride
