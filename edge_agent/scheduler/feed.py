"""Turns a device's growing series of readings into fresh training data, and into the signals of events."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from edge_agent.intake.series import Series
from edge_agent.scheduler.signals import measure_signals
from edge_agent.tasks.task import Predict, Score, Signals
from edge_agent.tasks.traffic import HORIZON, LAGS, Split, TrafficData
from edge_agent.tasks.traffic.data import HasSettings
from edge_agent.tasks.traffic.windows import Windows
from fleet_core.arrays import Batch, Flags, Floats, Indices

BLOCK_STEPS = 3 * HORIZON
BLOCKS_IN_CYCLE = 7  # one is held out. At 5 minutes a step, those walk around the clock in a week
SCORED_BLOCKS = 8
LEAST_CYCLES = 3  # with fewer, the newest fifth is held out


@dataclass(frozen=True)
class RollingSplit(Split):
    """Holds out fixed blocks of time. So the newest readings are trained on, and held-out ones never are."""

    held: Flags = field(compare=False)  # (T,)

    @property
    def train(self) -> Indices:
        return self._wholly_in(~self.held)

    @property
    def validation(self) -> Indices:
        return self._wholly_in(self.held)[-SCORED_BLOCKS * (BLOCK_STEPS - HORIZON + 1) :]

    def _wholly_in(self, part: Flags) -> Indices:
        origins = np.flatnonzero(np.convolve(part, np.ones(HORIZON, np.int64), "valid") == HORIZON)
        return origins[origins >= LAGS]


def live_split(series: Series) -> Split:
    """What a live device trains on and scores with. Raises InputError while the series is too short."""
    steps = len(series.values)
    if steps < LEAST_CYCLES * BLOCKS_IN_CYCLE * BLOCK_STEPS:
        return Split.of(steps, test=False)
    block = series.times.astype("datetime64[s]").astype(np.int64) // series.step_s // BLOCK_STEPS
    return RollingSplit(steps, steps, steps, block % BLOCKS_IN_CYCLE == 0)


class TrafficFeed:
    """A learner's data on a live device. Give it to `Learner`; the scheduler refreshes it before each update.

    `read` gives all the readings held now. It is called on the training thread to refresh, and on the network
    thread once a period for the signals. Sensors must keep their columns. `graph` and `isolated` are as in
    `TrafficData`, and like it this raises InputError if the readings are too few or do not fit the model.
    """

    def __init__(
        self,
        read: Callable[[], Series],
        graph: Floats | None,
        manifest: HasSettings,
        *,
        isolated: bool = False,
    ) -> None:
        self._read, self._graph, self._manifest, self._isolated = read, graph, manifest, isolated
        self._learned_to: np.datetime64 | None = None
        self._series = read()
        self._data: TrafficData | None = self._build(self._series)

    @property
    def data(self) -> TrafficData:
        """As of the last refresh."""
        if (data := self._data) is None:
            data = self._data = self._build(self._series)
        return data

    def release(self) -> None:
        """Frees the features, which take twelve times the readings' memory, until they are next needed."""
        self._data = None

    def refresh(self) -> None:
        """Takes in what has arrived, and counts it as learned."""
        self._learned_to = self.take_in().times[-1]

    def take_in(self) -> Series:
        """Readings that came late are picked up too. They are still news to the fleet."""
        series, held = self._read(), self._series
        if not (
            np.array_equal(series.times, held.times) and np.array_equal(series.values, held.values, True)
        ):
            self._series = series
            self.release()
        return series

    def signals(self) -> Signals:
        """Of the readings since the last refresh. Before the first, all of them are new."""
        return measure_signals(self._read(), self._learned_to)

    @property
    def examples(self) -> int:
        return self.data.examples

    @property
    def aligned(self) -> Windows | None:
        return self.data.aligned

    @property
    def subjects(self) -> int:
        return self.data.subjects

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        return self.data.sample(count, rng)

    def sample_subjects(self, each: int, rng: np.random.Generator) -> Batch:
        return self.data.sample_subjects(each, rng)

    def score(self, predict: Predict, limit: int) -> Score | None:
        return self.data.score(predict, limit)

    def _build(self, series: Series) -> TrafficData:
        return TrafficData(
            series, self._graph, self._manifest, split=live_split(series), isolated=self._isolated
        )
