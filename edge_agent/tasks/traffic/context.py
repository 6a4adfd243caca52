"""Inputs beyond the window: a sensor's longer past, and the mean of the series that move with it.

They are summed from the tracks for each example, so they take no memory of their own.
"""

import numpy as np
from numba import njit

from edge_agent.tasks.traffic.cleaning import Cleaned
from edge_agent.tasks.traffic.features import GAIN
from edge_agent.tasks.traffic.neighbours import NEWEST_STEPS, unit_rows
from edge_agent.tasks.traffic.scoring import HORIZON, LAGS
from edge_agent.tasks.traffic.tracks import Track
from fleet_core.arrays import Floats, Indices

OWN_FEATURES = 14
COMPANY_FEATURES = 8
CONTEXT = OWN_FEATURES + COMPANY_FEATURES
COMPANIONS = 8
_SHARES = (0.03, 0.15, 0.5)  # of the training readings: a bad jam, an ordinary one, and the typical reading
_READING, _USUAL, _LOW = int(Track.READING), int(Track.USUAL), int(Track.LOW)
_READING_OFFSETS = (-1, -2, -4, -8)
_USUAL_OFFSETS = (-1, 3, 7, 11)
_UNREST_GAIN = 4.0  # brings typical changes from step to step near 1


class Company:
    """For each sensor, a weighted mean of the `most` series in `tracks` that are most like it.

    `likeness` (sensors, series) holds correlations. A higher `sharpness` favours the best.
    """

    def __init__(self, tracks: Floats, likeness: Floats, most: int, sharpness: int) -> None:
        self._tracks = tracks
        self.rows = np.ascontiguousarray(np.argsort(-likeness, axis=1, kind="stable")[:, :most])
        weights = np.maximum(np.take_along_axis(likeness, self.rows, axis=1), 0) ** sharpness
        self.weights = (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-6)).astype(np.float32)

    def fill(self, sensors: Indices, origins: Indices, last: Floats, out: Floats) -> None:
        """Writes the first COMPANY_FEATURES of each row: recent and usual readings, against `last`."""
        _company(self._tracks, self.rows, self.weights, sensors, origins, last, out)


class Context:
    """The `context` input of one device's sensors. With `isolated`, a sensor has no company."""

    def __init__(self, tracks: Floats, cleaned: Cleaned, train_end: int, isolated: bool) -> None:
        self._tracks = tracks
        self._landmarks = np.full((len(tracks), len(_SHARES)), np.nan, np.float32)
        for sensor, row in enumerate(cleaned.readings[:, :train_end]):
            row = cleaned.first_days.get(sensor, row)
            if len(known := row[np.isfinite(row)]):
                self._landmarks[sensor] = np.quantile(known[-NEWEST_STEPS:], _SHARES)
        unit = unit_rows(tracks[:, Track.READING, LAGS : LAGS + train_end][:, -NEWEST_STEPS:])
        likeness = unit @ unit.T * (1 - np.eye(len(unit), dtype=np.float32)) * (not isolated)
        self._company = Company(tracks, likeness, COMPANIONS, sharpness=2)

    def rows(self, sensors: Indices, origins: Indices, last: Floats) -> Floats:
        """(examples, CONTEXT). Whatever is unknown reads as 0."""
        out = np.empty((len(sensors), CONTEXT), np.float32)
        self._company.fill(sensors, origins, last, out)
        _own(self._tracks, self._landmarks, sensors, origins, out)
        return out


@njit(cache=True, nogil=True)
def _company(
    tracks: Floats,
    rows: Indices,
    weights: Floats,
    sensors: Indices,
    origins: Indices,
    last: Floats,
    out: Floats,
) -> None:
    for example in range(len(sensors)):
        sensor, now, row = sensors[example], origins[example] + LAGS, out[example]
        row[:COMPANY_FEATURES] = 0
        for place in range(rows.shape[1]):
            other, weight = rows[sensor, place], np.float32(GAIN) * weights[sensor, place]
            for index in range(4):
                row[index] += weight * (
                    tracks[other, _READING, now + _READING_OFFSETS[index]] - last[example]
                )
                usual = tracks[other, _USUAL, now + _USUAL_OFFSETS[index]]
                row[4 + index] += 0 if np.isnan(usual) else weight * (usual - last[example])


@njit(cache=True, nogil=True)
def _own(tracks: Floats, landmarks: Floats, sensors: Indices, origins: Indices, out: Floats) -> None:
    for example in range(len(sensors)):
        sensor, now, row = sensors[example], origins[example] + LAGS, out[example, COMPANY_FEATURES:]
        reading, usual = tracks[sensor, _READING], tracks[sensor, _USUAL]
        hours, window = reading[max(now - 3 * LAGS, 0) : now], reading[now - LAGS : now]
        last, lowest, highest, worst = reading[now - 1], hours[0], hours[0], np.float32(np.inf)
        for value in hours:
            lowest, highest = min(lowest, value), max(highest, value)
        for value in tracks[sensor, _LOW, now - 6 : now + HORIZON]:
            worst = value if value < worst else worst
        # With few days behind it the usual reading is noisy, so it is also given smoothed over time.
        row[0] = _mean(usual[now - 5 : now + 4])
        row[1] = _mean(usual[now : now + 9])
        row[2] = _mean(usual[now + 7 : now + HORIZON])
        row[3] = _mean(hours)
        row[4] = _mean(reading[max(now - 9 * LAGS, 0) : now])
        row[5], row[6], row[7] = lowest, highest, worst
        for index in range(3):
            row[8 + index] = landmarks[sensor, index]
        for index in range(11):
            row[index] -= last
        row[11] = _mean(window) - _mean(usual[now - LAGS : now])
        row[12] = _UNREST_GAIN * _unrest(window)
        row[13] = _UNREST_GAIN * _unrest(reading[max(now - 6 * LAGS, 0) : now])
        for index in range(OWN_FEATURES):
            row[index] = GAIN * row[index] if np.isfinite(row[index]) else 0


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _mean(values: Floats) -> float:
    total = np.float32(0)
    for index in range(len(values)):
        total += values[index]
    return float(total / len(values))


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _unrest(values: Floats) -> float:
    total = np.float32(0)
    for index in range(len(values) - 1):
        total += abs(values[index + 1] - values[index])
    return float(total / (len(values) - 1))
