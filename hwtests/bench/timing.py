"""Times rivals in turns, so that a busy spell on the machine falls on all of them alike."""

import time
from collections.abc import Callable, Mapping


def race(
    rivals: Mapping[str, Callable[[], object]], turns: int = 9, turn_s: float = 0.05
) -> dict[str, float]:
    """Each rival's CPU seconds per call, in its best turn. The first call warms up and is not counted."""
    for call in rivals.values():
        call()
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(turns):
        for name, call in rivals.items():
            calls, start = 0, time.process_time()
            while (spent := time.process_time() - start) < turn_s:
                call()
                calls += 1
            best[name] = min(best[name], spent / calls)
    return best
