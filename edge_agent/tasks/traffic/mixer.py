"""The exchange behind `traffic-mix`: a low-rank mix of the group's readings, one masked sum for each time step.

Sensors are seated in areas by k-means on correlation, in which the centres are sums over the group and each
device moves its own sensors. From then on a step's message is the device's sum of readings in each area. No
gradient crosses devices, so training rounds need no exchange at all.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic.areas import LEAST_HEARD, Heard
from edge_agent.tasks.traffic.baselines import newest_readings
from edge_agent.tasks.traffic.cleaning import clean
from edge_agent.tasks.traffic.clock import WEEK_S
from edge_agent.tasks.traffic.neighbours import unit_rows
from fleet_core.arrays import Flags, Floats, Indices
from fleet_core.job.spec import LEAST_COHORT
from fleet_core.lockstep.member import Silent
from fleet_core.lockstep.settings import Bits

MOST_AREAS = 48
SENSORS_PER_AREA = 5  # at the start. Most areas then empty into others
SEATINGS = 8
SEATING_STEPS = 192  # drawn afresh for each seating, so that two sums seldom differ by a moved sensor alone
MOVING_SHARE = 0.7  # of sensors, at each seating. If all moved at once, pairs would swap places for ever
MOST_STEPS = 65_536  # of history
MOST_BEHIND = 288  # steps that it catches up on one at a time
MOST_LEVELS = 2.0  # a reading's size, which bounds what a broken detector can do
_MOST_DEVIATIONS = 4.0
_MOST_FOR_16_BITS = 1024  # sensors that the group has room for


class Sums(Protocol):
    """A meeting of a lockstep group."""

    size: int
    seat: int
    seed: int

    @property
    def names(self) -> tuple[str, ...]: ...

    def total(self, values: Floats, bound: float, bits: Bits | None = None) -> Floats: ...


class Members(Protocol):
    """A lockstep group."""

    def meeting(self, topic: str) -> Sums: ...

    def convene(self, topic: str, numbers: list[int]) -> tuple[Sums, list[int]]: ...


@dataclass(frozen=True)
class Seating:
    """Where this device's sensors sit. Times are steps since 1970."""

    name: int  # the same on all members
    members: tuple[str, ...]  # with any others, an area could be down to one or two devices
    expires: int
    most: int  # sensors on any one member
    level: Floats  # (N,)
    seats: Floats  # (N, areas): 1 where a sensor counts
    others: Floats  # (areas,): how many other devices' sensors do


class Mixer:
    """One device's side. `heard` may be read from any thread."""

    def __init__(self, group: Members, seed: int = 0, least: int = LEAST_COHORT) -> None:
        """`least` is the owner's least cohort. The highest among the members holds for every area."""
        self.heard: Heard | None = None
        self.seating: Seating | None = None
        self.in_step = False
        self._group, self._seed, self._least = group, seed, least
        self._next = 0  # the first step not heard

    def follow(self, series: Series, train_end: int | None = None) -> bool:
        """Makes the next exchange that `series` allows, if any, and tells whether more was heard. It blocks.

        Areas are fitted on the first `train_end` steps, or on all.
        """
        steps = series.times.astype("datetime64[s]").astype(np.int64) // series.step_s
        if self.seating and steps[-1] < self._next:
            return False
        try:
            seating = self.seating
            if seating and self.in_step and steps[-1] - MOST_BEHIND < self._next < seating.expires:
                meeting = self._group.meeting(f"areas:{seating.name:x}:{self._next}")
                self._sum(meeting, seating, series, steps, self._next + 1)
            else:
                self._catch_up(series, steps, train_end or len(steps))
            self.in_step = True
        except Silent:
            self.in_step = False
        return self.in_step

    def _catch_up(self, series: Series, steps: Indices, train_end: int) -> None:
        """Members that agree on a seating sum what they missed. Otherwise they seat anew, and sum their history."""
        name = self.seating.name if self.seating else 0
        own = [
            steps[-1] + 1,
            steps[train_end - 1] + 1,
            -steps[0],
            -len(series.sensors),
            series.step_s,
            -series.step_s,
            -self._least,
        ]
        meeting, least = self._group.convene("areas", [*map(int, own), name, -name, self._next])
        end, fit_end, first, most, shortest, longest, cohort, lowest, highest, resume = map(abs, least)
        first = max(first, end - MOST_STEPS)
        if shortest != longest or fit_end - first < LEAST_HEARD:
            raise Silent("the members have too few time steps in common")
        seating = self.seating
        if seating is None or lowest != highest or end > seating.expires or meeting.names != seating.members:
            cleaned = clean(series.values[:train_end], series.step_s, train_end)
            level = np.where(cleaned.ready == 0, cleaned.level, np.float32(np.nan))
            history = _readings(series, steps, level, first, fit_end)
            seats, others = _seat(
                meeting, history, np.isfinite(level), most, max(cohort, self._least), self._seed
            )
            # A young series is seated again when it has doubled.
            expires = end + min(end - first, WEEK_S // series.step_s)
            name = meeting.seed % (1 << 62) + 1
            seating, resume = Seating(name, meeting.names, expires, most, level, seats, others), first
        self._sum(meeting, seating, series, steps, end, max(resume, first))

    def _sum(
        self,
        meeting: Sums,
        seating: Seating,
        series: Series,
        steps: Indices,
        end: int,
        start: int | None = None,
    ) -> None:
        start = end - 1 if start is None else start
        if meeting.names != seating.members:
            raise Silent("the group has other members now")
        if start >= end:
            raise Silent("a member has lost its newest readings")
        own = _readings(series, steps, seating.level, start, end) @ seating.seats
        means = (_total(meeting, own, MOST_LEVELS, seating.most) - own) / seating.others
        seconds = np.arange(start, end) * series.step_s
        if self.heard and seating is self.seating:
            kept = (self.heard.seconds >= steps[0] * series.step_s) & (self.heard.seconds < seconds[0])
            seconds = np.concatenate([self.heard.seconds[kept], seconds])
            means = np.concatenate([self.heard.means[kept], means])
        self.seating, self.heard, self._next = seating, Heard(seconds, np.asarray(means, np.float32)), end


def _readings(series: Series, steps: Indices, level: Floats, start: int, end: int) -> Floats:
    """(steps, N) in levels: each sensor's newest reading by then. Sensors that came after the seating have none."""
    rows = np.searchsorted(steps, np.arange(start, end), side="right")
    newest = newest_readings(series.values[:, : len(level)])[rows]
    return np.asarray(np.nan_to_num(newest / level).clip(-MOST_LEVELS, MOST_LEVELS), np.float32)


def _total(meeting: Sums, values: Floats, each: float, most: int) -> Floats:
    """Of sums over at most `most` sensors, each within `each` of 0."""
    return meeting.total(values, each * most, 16 if meeting.size * most <= _MOST_FOR_16_BITS else 32)


def _seat(
    meeting: Sums, history: Floats, alive: Flags, most: int, least: int, seed: int
) -> tuple[Floats, Floats]:
    """This device's seats, and the others' count in each area. No area is summed over fewer than `least` devices."""
    sensors = _total(meeting, np.array([alive.sum()], np.float32), 1, most)[0]
    areas = int(np.clip(np.round(sensors) // SENSORS_PER_AREA, 1, MOST_AREAS))
    alike, own = np.random.default_rng(seed), np.random.default_rng([seed, meeting.seat])
    wishes = own.integers(areas, size=len(alive))
    seated: tuple[Floats, Floats] | None = None
    for turn in range(SEATINGS + 1):
        seats = np.eye(areas + 1, areas, dtype=np.float32)[np.where(alive, wishes, areas)]
        counts = seats.sum(axis=0)
        totals, devices = np.round(_total(meeting, np.stack([counts, np.sign(counts)]), 1, most))
        if not (kept := devices >= least).any():
            break
        seats, areas = seats[:, kept], int(kept.sum())
        seated = seats, np.maximum(totals - counts, 1)[kept]
        if turn == SEATINGS or areas == 1:
            break
        drawn = unit_rows(history[alike.integers(len(history), size=SEATING_STEPS)].T)
        standard = (drawn * np.float32(SEATING_STEPS**0.5)).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        given = seats.T @ standard
        best = (drawn @ unit_rows(_total(meeting, given, _MOST_DEVIATIONS, most) - given).T).argmax(axis=1)
        stays = seats.any(axis=1) & (own.random(len(alive)) > MOVING_SHARE)
        wishes = np.where(stays, seats.argmax(axis=1), best)
    if seated is None:
        raise Silent("too few members have readings")
    return seated
