"""Room for one set of features at a time. They are the agent's largest arrays, and quick to make again."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.scheduler.feed import TrafficFeed
from edge_agent.tasks.task import Predict, Score
from edge_agent.tasks.traffic import TrafficData
from edge_agent.tasks.traffic.data import HasSettings
from fleet_core.arrays import Batch


class Bench:
    def __init__(self) -> None:
        self._feeds: weakref.WeakSet[TrafficFeed] = weakref.WeakSet()
        self.lock = threading.RLock()  # held by whoever makes or uses features

    @contextlib.contextmanager
    def cleared(self, feed: TrafficFeed | None = None) -> Iterator[None]:
        """Frees every feed's features, and lets none be made meanwhile. Those of `feed` are the next to go."""
        with self.lock:
            for other in self._feeds:
                other.release()
            if feed:
                self._feeds.add(feed)
            yield


class BenchFeed(TrafficFeed):
    """A job's training data, which gives way to forecasts and to other jobs."""

    def __init__(
        self, bench: Bench, read: Callable[[], Series], manifest: HasSettings, isolated: bool
    ) -> None:
        self._bench = bench
        super().__init__(read, None, manifest, isolated=isolated)

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        with self._bench.lock:
            return super().sample(count, rng)

    def sample_subjects(self, each: int, rng: np.random.Generator) -> Batch:
        with self._bench.lock:
            return super().sample_subjects(each, rng)

    def score(self, predict: Predict, limit: int) -> Score | None:
        with self._bench.lock:
            return super().score(predict, limit)

    @property
    def data(self) -> TrafficData:
        with self._bench.lock:
            return super().data

    def _build(self, series: Series) -> TrafficData:
        with self._bench.cleared(self):
            self._data = data = super()._build(series)
        return data
