"""Python's cycle collector, set for a process that holds thousands of devices or links."""

import gc

ALLOCATIONS = 50_000  # between collections; at the usual 700, one burst of frames sets off several full ones


def collect_rarely() -> None:
    """Call it once the process has started. What exists by then is never looked at again."""
    gc.freeze()
    gc.set_threshold(ALLOCATIONS)
