"""Turns (sensor, origin) pairs into the model's input rows.

Windows overlap, so rows are not stored. A few tracks over time are, and LAYOUT says where on them each
feature is read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic.cleaning import clean
from edge_agent.tasks.traffic.clock import SHARED_FEATURES, Clock, shared_features
from edge_agent.tasks.traffic.neighbours import NEIGHBOURS, leading_sensors
from edge_agent.tasks.traffic.peers import Peers
from edge_agent.tasks.traffic.scoring import HORIZON, LAGS
from edge_agent.tasks.traffic.tracks import USUAL_DAYS, Track, build_tracks
from fleet_core.arrays import Flags, Floats, Indices

GAIN = 5.0  # model units in a level, which brings typical changes near 1
_DISTRICT_LAGS = (6, 3, 2, 1)


@dataclass(frozen=True)
class Span:
    """Features read from one track, at offsets from the origin."""

    track: Track
    offsets: Sequence[int]
    whose: int = 0  # 0 is the sensor itself, then its neighbours in order
    relative: bool = True  # as a difference from the sensor's last reading


_PAST = range(-LAGS, 0)
_AHEAD = range(HORIZON)
LAYOUT = (
    # The recurrent model reads the first two spans as a sequence.
    Span(Track.READING, _PAST),
    Span(Track.MISSING, _PAST, relative=False),
    Span(Track.USUAL, (-12, -6, -3, -2, -1, *_AHEAD)),
    Span(Track.LOW, (-1, 2, 5, 8, 11)),
    Span(Track.HIGH, (-1, 2, 5, 8, 11)),
    Span(Track.WEEKLY, (-2, -1, *_AHEAD)),
    Span(Track.LATEST, (-1, 1, 3, 5, 7, 9, 11)),
    Span(Track.DRIFT, (-1,), relative=False),
    *(Span(Track.READING, (-6, -3, -2, -1), whose) for whose in range(1, NEIGHBOURS + 1)),
    *(Span(Track.USUAL, (-1,), whose) for whose in range(1, NEIGHBOURS + 1)),
)
_CELLS = np.array([(span.whose, span.track, offset) for span in LAYOUT for offset in span.offsets])
_RELATIVE = np.array([span.relative for span in LAYOUT for _ in span.offsets])
_LAST = LAGS - 1  # the cell that holds the last reading
FEATURES = len(_CELLS) + 1 + SHARED_FEATURES + len(_DISTRICT_LAGS)


class Features:
    """The input rows of one device's sensors, for any origin from 0 to T."""

    def __init__(
        self,
        series: Series,
        readings: Floats,
        graph: Floats | None,
        train_end: int,
        isolated: bool,
        first_days: Mapping[int, Floats] = {},
    ) -> None:
        """`readings` (N, T) are cleaned and in levels."""
        clock = self.clock = Clock.of(series)
        self.tracks = build_tracks(readings, clock, train_end, first_days)
        leaders = np.full((len(readings), NEIGHBOURS), -1)
        district = np.zeros((readings.shape[1] + 1, len(_DISTRICT_LAGS)), np.float32)
        if not isolated:
            training = self.tracks[:, :, LAGS : LAGS + train_end]
            leaders = leading_sensors(training[:, Track.READING], training[:, Track.USUAL], graph)
            district = _district_surprise(readings, self.tracks[:, Track.WEEKLY, LAGS:-HORIZON])
        self._shared = np.hstack([shared_features(series, clock, train_end), district])
        self._reach = _reach(self.tracks.shape, leaders)
        self._beside = None if series.beside is None else _beside(series.beside, clock, train_end)

    def last(self, sensors: Indices, origins: Indices) -> Floats:
        """(examples,): the cleaned reading before each origin, from which the model forecasts the change."""
        return np.asarray(self.tracks[sensors, Track.READING, origins + LAGS - 1])

    def rows(self, sensors: Indices, origins: Indices) -> Floats:
        """(examples, FEATURES). Whatever is unknown reads as 0."""
        out = np.empty((len(sensors), FEATURES), np.float32)
        _gather(self.tracks.ravel(), self._reach, _RELATIVE, self._shared, sensors, origins, out)
        if self._beside is not None:
            end = FEATURES - len(_DISTRICT_LAGS)
            out[:, end - self._beside.shape[2] : end] = self._beside[sensors, origins]
        return out


def _beside(values: Floats, clock: Clock, train_end: int) -> Floats:
    """(N, T + 1, 2 K), by origin, from (T, N, K): each value's last reading against its level and its usual."""
    steps, sensors, layers = values.shape
    out = np.zeros((sensors, steps + 1, 2 * layers), np.float32)
    alike = Peers.of(2 * clock.slot + clock.weekend)
    for layer in range(layers):
        for sensor, row in enumerate(clean(values[:, :, layer], clock.step_s, train_end).readings):
            out[sensor, 1:, 2 * layer] = row - 1
            out[sensor, 1:, 2 * layer + 1] = GAIN * (row - alike.median(row, USUAL_DAYS, train_end)[:steps])
    return np.nan_to_num(out, copy=False)


def _district_surprise(readings: Floats, usual: Floats) -> Floats:
    """(T + 1, lags), by origin: the device's mean departure from the usual, as in rain or on a holiday."""
    surprise = readings - usual
    known = np.isfinite(surprise)
    mean = surprise.sum(axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    padded = np.concatenate([np.zeros(LAGS), 2 * GAIN * mean], dtype=np.float32)
    return np.column_stack([padded[LAGS - lag : len(padded) + 1 - lag] for lag in _DISTRICT_LAGS])


def _reach(shape: tuple[int, ...], leaders: Indices) -> Indices:
    """(N, cells): where in the flattened tracks each cell lies at origin 0."""
    whose, track, offset = _CELLS.T
    rows = np.column_stack([np.arange(len(leaders)), leaders])[:, whose]
    reach = np.asarray(np.ravel_multi_index((np.maximum(rows, 0), track, LAGS + offset), shape), np.int64)
    # An absent neighbour's cells read the sensor's own last reading, which makes them 0.
    return np.ascontiguousarray(np.where(rows < 0, reach[:, [_LAST]], reach))


@njit(cache=True, nogil=True)
def _gather(
    tracks: Floats,
    reach: Indices,
    relative: Flags,
    shared: Floats,
    sensors: Indices,
    origins: Indices,
    out: Floats,
) -> None:
    width, gain = len(relative), np.float32(GAIN)
    for example in range(len(sensors)):
        cells, origin, row = reach[sensors[example]], origins[example], out[example]
        # Loads alone in this loop, so that their cache misses overlap.
        for cell in range(width):
            row[cell] = tracks[np.uint64(cells[cell] + origin)]
        last = row[_LAST]
        for cell in range(width):
            value = gain * (row[cell] - last) if relative[cell] else row[cell]
            row[cell] = np.float32(0) if np.isnan(value) else value
        row[width] = gain * (last - 1)
        for index in range(shared.shape[1]):
            row[np.uint64(width + 1 + index)] = shared[origin, index]
