"""A binary min-heap in two arrays, for searches inside kernels. The caller keeps its size."""

from fleet_core.arrays import Doubles, Indices
from fleet_core.kernels.jit import inlined


@inlined
def push(keys: Doubles, items: Indices, size: int, key: float, item: int) -> int:
    """Returns the new size."""
    slot = size
    while slot and keys[(slot - 1) >> 1] > key:
        keys[slot], items[slot] = keys[(slot - 1) >> 1], items[(slot - 1) >> 1]
        slot = (slot - 1) >> 1
    keys[slot], items[slot] = key, item
    return size + 1


@inlined
def drop_least(keys: Doubles, items: Indices, size: int) -> int:
    """Removes entry 0, and returns the new size."""
    size -= 1
    key, slot = keys[size], 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and keys[child + 1] < keys[child]:
            child += 1
        if keys[child] >= key:
            break
        keys[slot], items[slot] = keys[child], items[child]
        slot = child
    keys[slot], items[slot] = key, items[size]
    return size
