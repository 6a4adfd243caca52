"""Room for one set of features at a time. They are the agent's largest arrays, and quick to make again."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator

from edge_agent.intake.series import Series
from edge_agent.scheduler.feed import TrafficFeed
from edge_agent.tasks.traffic import TrafficData
from edge_agent.tasks.traffic.data import HasSettings


class Bench:
    def __init__(self) -> None:
        self._feeds: weakref.WeakSet[TrafficFeed] = weakref.WeakSet()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def cleared(self, feed: TrafficFeed | None = None) -> Iterator[None]:
        """Frees every feed's features, and lets none be made meanwhile. Those of `feed` are the next to go."""
        with self._lock:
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

    def _build(self, series: Series) -> TrafficData:
        with self._bench.cleared(self):
            self._data = data = super()._build(series)
        return data
