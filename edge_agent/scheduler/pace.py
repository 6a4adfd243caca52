"""Deals out training steps in short slices: as many as fit the deadline, and none while a limit is crossed."""

import math
from collections.abc import Callable, Iterator

from edge_agent.rounds.learner import STEPS_PER_DRAW
from edge_agent.scheduler.probes import Clock

SLICE_S = 0.1  # the longest that training runs without a look at the limits
FIRST_SLICE = 2  # steps, while their speed is unknown

Wait = Callable[[float], str | None]
"""Blocks while training must not run, until a deadline at most. Gives the reason if it still must not."""


class Pace:
    """One job's speed on this board."""

    def __init__(self, clock: Clock, wait: Wait, patience_s: float) -> None:
        """Work with no deadline, such as personalizing, is given up after a pause of `patience_s`."""
        self.step_s: float | None = None
        self.wanted = 0  # steps in the last update, had there been time
        self.taken = 0  # steps in all
        self.deadline = math.inf
        self._clock, self._wait, self._patience_s = clock, wait, patience_s

    def __call__(self, steps: int) -> Iterator[int]:
        """The caller takes each number of steps before it asks for the next, and so is timed."""
        in_round = math.isfinite(self.deadline)
        if in_round:
            self.wanted = steps
        left = steps
        while left:
            # An update that has begun takes at least one step, however late it is.
            due = in_round and left == steps
            if not due and self._wait(min(self.deadline, self._clock.now() + self._patience_s)):
                return
            started = self._clock.now()
            count = max(min(left, self._fitting(self.deadline - started)), int(due))
            if count < 1:
                return
            yield count
            self._learn((self._clock.now() - started) / count)
            self.taken += count
            left -= count

    def _fitting(self, seconds: float) -> int:
        if self.step_s is None:
            return FIRST_SLICE if seconds > 0 else 0
        in_slice = min(max(SLICE_S / self.step_s, 1), STEPS_PER_DRAW)
        return math.floor(min(in_slice, seconds / self.step_s))

    def _learn(self, step_s: float) -> None:
        """The very first slice also loads the graph, so a much faster one is believed at once."""
        step_s = max(step_s, 1e-9)
        if self.step_s is None or step_s < self.step_s / 2:
            self.step_s = step_s
        self.step_s += (step_s - self.step_s) / 4
