"""Room for one set of features at a time. They are the agent's largest arrays, and quick to make again."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.lockstep.group import Group
from edge_agent.scheduler.feed import TrafficFeed
from edge_agent.serving.outlook import is_isolated, modelled
from edge_agent.serving.sources import Sources
from edge_agent.tasks.task import Predict, Score
from edge_agent.tasks.traffic import TrafficData
from edge_agent.tasks.traffic.mixer import Mixer
from fleet_core.arrays import Batch
from fleet_core.artifact.manifest import Manifest
from fleet_core.job.spec import Job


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
        self, bench: Bench, read: Callable[[], Series], job: Job, manifest: Manifest, sources: Sources
    ) -> None:
        self._bench, self._job, self._sources = bench, job, sources
        self._own_manifest = manifest
        self._mixer: Mixer | None = None
        super().__init__(read, None, manifest)

    def use_group(self, group: Group) -> None:
        if "areas" in self._manifest.settings and not is_isolated(self._job):
            own = partial(modelled, job=self._job, manifest=self._own_manifest)
            self._mixer = self._sources.exchange.join(group, self._job.seed, own)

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
            heard = self._mixer.heard if self._mixer else None
            self._data = data = self._sources.prepare(series, self._job, self._own_manifest, heard)
        return data
