"""An emulated board: the clock, sensors and training thread that a real scheduler and device run on.

Work is really done, on this machine. The processor time that it takes here, scaled by the profile's estimated
speed, is what passes on the board's clock.
"""

import datetime as dt
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

from edge_agent.intake.series import Series
from edge_agent.scheduler.probes import Clock, Resources
from fleet_core.profile import Profile
from wayside.simulation.stream.settings import Stream

P = ParamSpec("P")
T = TypeVar("T")

# A plausible board, not a measured one.
NIGHT_DROP_C = 12.0
HOTTEST_HOUR = 15
IDLE_RISE_C = {"mains": 25.0, "battery": 3.0}  # above the air: in a roadside cabinet, or a pocket
LOAD_RISE_C = {"mains": 25.0, "battery": 12.0}  # more, after training for long
THERMAL_S = 120.0
UNPLUGGED_HOURS = (7, 23)  # a battery device is away from its charger and its Wi-Fi between these
DRAIN_PER_HOUR = 0.04


class Timeline:
    """Virtual seconds since the stream began. Days that the data leaves out take no time."""

    def __init__(self, series: Series, first_step: int) -> None:
        self.now = 0.0
        self._first, self._step_s, self._times = first_step, series.step_s, series.times

    def step_at(self, now: float) -> int:
        """The time step under way. The readings of all earlier ones have arrived."""
        return min(self._first + int(now // self._step_s), len(self._times))

    def start_of(self, step: int) -> float:
        return float((step - self._first) * self._step_s)

    def local(self, now: float) -> dt.datetime:
        step = min(self.step_at(now), len(self._times) - 1)
        seconds = int(self._times[step].astype("datetime64[s]").astype(int)) + now - self.start_of(step)
        return dt.datetime.fromtimestamp(0, dt.UTC) + dt.timedelta(seconds=seconds)


class Board(Clock, Executor):
    def __init__(self, profile: Profile, timeline: Timeline, stream: Stream) -> None:
        self.profile = profile
        self.slowdown = stream.host_speed / profile.cpu.speed_estimate
        self.busy_s = 0.0  # on its training thread, in all, without pauses
        self.free_at = math.inf  # when the work in hand will be done
        self._timeline, self._air_c = timeline, stream.air_c
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._hand_over: Callable[[], None] | None = None
        self._working_since: float | None = None  # in this thread's processor time
        self._slept_s = 0.0
        self._warmth_c, self._warmth_at, self._warmth_busy_s = 0.0, 0.0, 0.0

    def now(self) -> float:
        """While work runs, the board's clock is ahead of the fleet's."""
        return self._timeline.now + self._slept_s + self._worked_s()

    def local(self) -> dt.datetime:
        return self._timeline.local(self.now())

    def sleep(self, seconds: float) -> None:
        self._slept_s += seconds

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self._queue.append((future, partial(work, *args, **kwargs)))
        return future

    def finish(self) -> None:
        """Hands over the work in hand, if its time has come."""
        if self._hand_over and self._timeline.now >= self.free_at:
            hand_over, self._hand_over, self.free_at = self._hand_over, None, math.inf
            hand_over()

    def begin(self) -> None:
        """Does the next piece of work, if the board is free, and holds back its result."""
        while self._queue and not self._hand_over:
            future, work = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                self._working_since = time.thread_time()
                try:
                    self._hand_over = partial(future.set_result, work())
                except Exception as error:
                    self._hand_over = partial(future.set_exception, error)
                self.free_at = self.now()
                self.busy_s += self._worked_s()
                self._working_since, self._slept_s = None, 0.0

    def probe(self) -> Resources:
        local, source = self.local(), self.profile.power.source
        hour = local.hour + local.minute / 60
        air_c = self._air_c - NIGHT_DROP_C * (1 - math.cos((hour - HOTTEST_HOUR) * math.pi / 12)) / 2
        temperature_c = air_c + IDLE_RISE_C[source] + self._warmth(LOAD_RISE_C[source])
        if source == "mains":
            return Resources(temperature_c=temperature_c)
        leaves, returns = UNPLUGGED_HOURS
        away = leaves <= hour < returns
        battery = 1 - DRAIN_PER_HOUR * (hour - leaves) if away else 1.0
        return Resources(temperature_c=temperature_c, battery_share=battery, charging=not away, metered=away)

    def _worked_s(self) -> float:
        return (
            0.0 if self._working_since is None else self.slowdown * (time.thread_time() - self._working_since)
        )

    def _warmth(self, rise_c: float) -> float:
        now, busy_s = self.now(), self.busy_s + self._worked_s()
        if (passed_s := now - self._warmth_at) > 0:
            settled_c = rise_c * min((busy_s - self._warmth_busy_s) / passed_s, 1.0)
            self._warmth_c = settled_c + (self._warmth_c - settled_c) * math.exp(-passed_s / THERMAL_S)
            self._warmth_at, self._warmth_busy_s = now, busy_s
        return self._warmth_c
