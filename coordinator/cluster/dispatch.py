"""Shares the opening of sums among the workers that are there, and does whatever they leave undone.

A sum comes here with its survivors fixed and its members' answers in, and its uploads never leave the
coordinator. So an errand that is run twice gives the same correction, and only one of them is added.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import structlog

from coordinator.cluster.settings import Cluster
from fleet_core.errors import ProtocolError
from fleet_core.protocol import messages as m
from fleet_core.secure_sum.collector import Collector
from fleet_core.secure_sum.debts import masks_in, settle
from fleet_core.secure_sum.ring import packed_sizes

WORKERS = "sum-worker"  # the tag of a worker. No job is offered to it
# In one errand, so that it takes about a second at most.
MOST_MASKS = 20_000
MOST_VALUES = 1 << 29
MOST_TRIES = 2  # or workers that are all too slow would pass an errand round for ever

log = structlog.get_logger()


@dataclass
class _Opening:
    collector: Collector
    when_open: Callable[[float], None]
    portions: int
    settlements: list[m.Settlement] = field(default_factory=list)


@dataclass
class _Task:
    errand: m.Errand
    opening: _Opening
    tries: int = 0


class Dispatch:
    def __init__(self, settings: Cluster = Cluster()) -> None:  # noqa: B008  (frozen)
        self.settings = settings
        self._idle: dict[str, None] = {}  # longest idle first
        self._busy: dict[str, tuple[_Task, float]] = {}  # with the time by which it must answer
        self._queue: deque[_Task] = deque()
        self._issued = 0

    def open(
        self, collector: Collector, terms: m.Terms, when_open: Callable[[float], None], now: float
    ) -> None:
        """`when_open` is called once, with the time: now, if the sum is too small to send or nobody is there."""
        masks = sum(map(masks_in, collector.debts))
        hands = min(len(self._idle) + len(self._busy), masks // self.settings.least_masks)
        if not hands:
            collector.open(collector.debts)
            when_open(now)
            return
        each = min(math.ceil(masks / hands), MOST_MASKS, MOST_VALUES // (terms.count + 1))
        portions = list(_portions(collector.debts, each))
        opening = _Opening(collector, when_open, len(portions))
        for debts in portions:
            self._issued += 1
            self._queue.append(_Task(m.Errand(self._issued, terms, collector.threshold, debts), opening))

    def heard(self, worker: str) -> None:
        """It is alive, even if it had been given up."""
        if worker not in self._busy and worker not in self._idle:
            self._idle[worker] = None
            log.info("worker ready", worker=worker)

    def lost(self, worker: str) -> None:
        self._idle.pop(worker, None)
        if worker in self._busy:
            task, _ = self._busy.pop(worker)
            self._queue.appendleft(task)
            log.warning("worker lost", worker=worker, errand=task.errand.number)

    def receive(self, worker: str, answer: m.Settled, now: float) -> None:
        if worker not in self._busy or self._busy[worker][0].errand.number != answer.number:
            raise ProtocolError("out of turn")
        task, settlement = self._busy[worker][0], answer.settlement
        terms, correction = task.errand.terms, settlement.correction
        misfit = correction and tuple(map(len, correction)) != packed_sizes(terms)
        if misfit or any(seat >= terms.size for seat in settlement.suspects):
            self.lost(worker)
            raise ProtocolError("malformed message")
        del self._busy[worker]
        self._idle[worker] = None
        _note(task.opening, settlement, now)

    def tick(self, now: float) -> m.Outgoing:
        for worker in [worker for worker, (_, due_at) in self._busy.items() if now >= due_at]:
            self.lost(worker)
        outgoing: m.Outgoing = []
        while self._queue and self._idle and self._queue[0].tries < MOST_TRIES:
            worker, task = next(iter(self._idle)), self._queue.popleft()
            del self._idle[worker]
            task.tries += 1
            self._busy[worker] = task, now + self.settings.patience_s
            outgoing.append((worker, task.errand))
        if self._queue and (not self._busy or self._queue[0].tries >= MOST_TRIES):
            task = self._queue.popleft()  # one a turn, so that devices are still heard
            _note(task.opening, settle(task.errand.terms, task.errand.threshold, task.errand.debts), now)
        return outgoing


def _note(opening: _Opening, settlement: m.Settlement, now: float) -> None:
    opening.settlements.append(settlement)
    if len(opening.settlements) == opening.portions:
        opening.collector.open((), opening.settlements)
        opening.when_open(now)


def _portions(debts: list[m.Debt], masks: int) -> Iterator[tuple[m.Debt, ...]]:
    start = held = 0
    for end, debt in enumerate(debts, 1):
        held += masks_in(debt)
        if held >= masks or end == len(debts):
            yield tuple(debts[start:end])
            start, held = end, 0
