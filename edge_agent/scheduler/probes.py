"""What the scheduler knows of the board and the time. Both are given to it, so any of them can be emulated."""

import datetime as dt
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Resources:
    """One look at the board. None is a sensor that it lacks, which never holds training back.

    The agent's own use of processor and memory is left out, because that depends on its records.
    """

    cpu_share: float | None = None  # of all cores, taken by other programs
    memory_mib: float | None = None  # that other programs leave to the agent
    temperature_c: float | None = None
    throttled: bool = False  # by heat or low voltage
    battery_share: float | None = None
    charging: bool | None = None
    metered: bool | None = None


Probe = Callable[[], Resources]


class Clock:
    """The system's time."""

    def now(self) -> float:
        """Seconds that never run backward."""
        return time.monotonic()

    def local(self) -> dt.datetime:
        """The wall clock, with its offset from UTC. It may jump."""
        return dt.datetime.now().astimezone()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
