"""What a device has heard of other devices' roads, and the `areas` input that a model reads from it."""

from dataclasses import dataclass

import numpy as np

from edge_agent.tasks.traffic.clock import Clock
from edge_agent.tasks.traffic.context import COMPANY_FEATURES, Company
from edge_agent.tasks.traffic.neighbours import NEWEST_STEPS, unit_rows
from edge_agent.tasks.traffic.scoring import HORIZON, LAGS
from edge_agent.tasks.traffic.tracks import Track, build_tracks
from fleet_core.arrays import Floats, Indices

AREA_FEATURES = COMPANY_FEATURES + 1  # the last says whether anything was heard
READ_AREAS = 3  # by each sensor
LEAST_HEARD = 3 * LAGS  # training steps, from which a sensor tells which areas are like it
SILENT_SHARE = 0.15  # of training examples, so that the same weights also forecast alone


@dataclass(frozen=True)
class Heard:
    """The mean reading, in levels, of the other devices' sensors in each area."""

    seconds: Indices  # (steps,), rising
    means: Floats  # (steps, areas)


class Areas:
    """Each sensor reads the areas whose training readings are most like its own."""

    def __init__(self, heard: Heard | None, tracks: Floats, clock: Clock, train_end: int) -> None:
        self._company: Company | None = None
        self.known = np.zeros(len(clock.seconds) - HORIZON + 1, bool)  # by origin: the step before was heard
        if heard is None or not heard.means.size:
            return
        seconds = clock.seconds[:-HORIZON]
        rows = np.searchsorted(heard.seconds, seconds).clip(max=len(heard.seconds) - 1)
        known = heard.seconds[rows] == seconds
        fitted = np.flatnonzero(known[:train_end])[-NEWEST_STEPS:]
        if len(fitted) < LEAST_HEARD:
            return
        likeness = (
            unit_rows(tracks[:, Track.READING, LAGS + fitted]) @ unit_rows(heard.means[rows[fitted]].T).T
        )
        read = np.unique(np.argsort(-likeness, axis=1)[:, :READ_AREAS])
        means = np.ascontiguousarray(np.where(known, heard.means[:, read][rows].T, np.nan), np.float32)
        self._company = Company(
            build_tracks(means, clock, train_end), likeness[:, read], READ_AREAS, sharpness=4
        )
        self.known[1:] = known

    def rows(self, sensors: Indices, origins: Indices, last: Floats) -> Floats:
        """(examples, AREA_FEATURES). All zeros where the step before the origin was not heard."""
        out = np.zeros((len(sensors), AREA_FEATURES), np.float32)
        if self._company:
            self._company.fill(sensors, origins, last, out)
            out[:, -1] = 1
            out *= self.known[origins, None]
        return out
