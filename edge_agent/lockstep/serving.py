"""Serves a staged model on a live device: with its group once for each time step, and otherwise alone."""

import contextlib

from edge_agent.lockstep.group import Group
from edge_agent.tasks.task import FRESH, KEYS
from edge_agent.training.engine import Engine
from edge_agent.training.staged import Passes
from fleet_core.arrays import Batch, Floats
from fleet_core.artifact.staging import Kind
from fleet_core.lockstep.member import Silent

RECENT_KEYS = 4  # a batch with more is a look at the past, which other members are not taking just then


class GroupForecast:
    """A task's `predict`. When more readings arrive for the same time, it hears the same sums again."""

    def __init__(self, group: Group, engine: Engine, weights: Floats) -> None:
        self.heard = False  # whether the group had a part in the newest forecast
        self._group, self._engine, self._weights = group, engine, weights
        self._answers: dict[int, tuple[bool, list[Floats | None]]] = {}  # by key, with whether it was the hub

    def __call__(self, batch: Batch) -> Floats:
        predictions = self._engine.predict(self._weights, batch)
        if len(predictions) > RECENT_KEYS or not batch[FRESH].any():
            return predictions
        newest = int(batch[KEYS][batch[FRESH]].max())
        for row, key in enumerate(batch[KEYS].tolist()):
            one = {name: array[row : row + 1] for name, array in batch.items()}
            if key == newest and key not in self._answers:
                with contextlib.suppress(Silent):
                    self._confer(key, one)
            if key in self._answers and (replayed := self._replay(key, one)) is not None:
                predictions[row] = replayed[0]
        self.heard = newest in self._answers
        return predictions

    def _confer(self, key: int, batch: Batch) -> None:
        patience_s = self._group.enlistment.settings.forecast_patience_s
        meeting, answers = self._group.convene(f"forecast:{key}", (), patience_s)[0], []

        def exchange(
            kind: Kind, values: Floats | None, shape: tuple[int, ...], bound: float
        ) -> Floats | None:
            answers.append(meeting.exchange(kind, values, shape, bound))
            return answers[-1]

        Passes(self._engine, exchange, meeting.is_member, meeting.is_hub).predict(self._weights, batch)
        if meeting.is_member:
            kept = list(self._answers.items())[1 - RECENT_KEYS :]
            self._answers = dict([*kept, (key, (meeting.is_hub, answers))])

    def _replay(self, key: int, batch: Batch) -> Floats | None:
        hub, answers = self._answers[key]
        heard = iter(answers)
        return Passes(self._engine, lambda *_: next(heard), hub=hub).predict(self._weights, batch)
