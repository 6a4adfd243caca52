"""Inputs for graph models: the windows of a sensor's nearest neighbours, and the links among them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.tasks.traffic.features import GAIN
from edge_agent.tasks.traffic.neighbours import NEWEST_STEPS, unit_rows
from edge_agent.tasks.traffic.scoring import LAGS
from edge_agent.tasks.traffic.tracks import Track
from fleet_core.arrays import Batch, Floats, Indices
from fleet_core.errors import InputError

MOST_NEIGHBOURS = 32
_SHARPNESS = 4  # rush hours make all roads correlate a little


class Vicinity:
    """`nodes` (N, 1 + neighbours) holds each sensor, then its neighbours, closest first; -1 past the last.

    Without a graph, sensors are close if their training readings correlate. With `isolated`, none are.
    """

    def __init__(
        self, tracks: Floats, graph: Floats | None, neighbours: int, train_end: int, isolated: bool
    ) -> None:
        if not 0 < neighbours <= MOST_NEIGHBOURS:
            raise InputError(
                f"the model asks for {neighbours} neighbours; export it with 1 to {MOST_NEIGHBOURS}"
            )
        readings = tracks[:, Track.READING]
        if isolated:
            graph = np.zeros((len(tracks), len(tracks)), np.float32)
        elif graph is None:
            graph = _likeness(readings[:, LAGS : LAGS + train_end][:, -NEWEST_STEPS:])
        closeness = _closeness(graph)
        self.nodes = _nearest(closeness, neighbours)
        present = self.nodes >= 0
        self._rows = np.where(present, self.nodes, self.nodes[:, :1])
        looped = closeness + np.eye(len(closeness), dtype=np.float32)
        links = looped[self._rows[:, :, None], self._rows[:, None]] * (present[:, :, None] & present[:, None])
        self._links = np.maximum(links, np.eye(1 + neighbours, dtype=np.float32))
        # A graph convolution's first propagation has no weights, so it is done once, over the whole graph.
        spread = looped / looped.sum(axis=1, keepdims=True) @ np.nan_to_num(readings, nan=1.0)
        self._windows = [sliding_window_view(track, LAGS, axis=1) for track in (readings, spread)]
        self._usual = tracks[:, Track.USUAL]

    def inputs(self, sensors: Indices, origins: Indices) -> Batch:
        """`around` (examples, nodes, 2 LAGS + 1) and `links` (examples, nodes, nodes).

        A node's row is its readings, their mean over the graph around it, and its usual last reading: all as
        differences from the sensor's own last reading. An absent node repeats the sensor, and has no links.
        """
        rows, steps = self._rows[sensors], origins[:, None]
        readings, spread = (windows[rows, steps] for windows in self._windows)
        usual = self._usual[rows, steps + LAGS - 1]
        usual = np.where(np.isnan(usual), readings[:, :, -1], usual)
        around = np.concatenate([readings, spread, usual[:, :, None]], axis=2)
        around -= readings[:, :1, -1:]
        around *= np.float32(GAIN)
        return {"around": around, "links": self._links[sensors]}


def _likeness(readings: Floats) -> Floats:
    unit = unit_rows(readings)
    return np.asarray(np.maximum(unit @ unit.T, 0) ** _SHARPNESS, np.float32)


def _closeness(graph: Floats) -> Floats:
    """From 0 to 1, and both ways: queues grow against the traffic."""
    closeness = np.where(np.isfinite(graph) & (graph > 0), graph, 0).astype(np.float32)
    np.fill_diagonal(closeness, 0)
    return np.asarray(np.maximum(closeness, closeness.T) / max(closeness.max(), 1e-30), np.float32)


def _nearest(closeness: Floats, neighbours: int) -> Indices:
    best = np.argsort(-closeness, axis=1, kind="stable")[:, :neighbours]
    nodes = np.full((len(closeness), 1 + neighbours), -1, np.int64)
    nodes[:, 0] = np.arange(len(closeness))
    nodes[:, 1 : 1 + best.shape[1]] = np.where(np.take_along_axis(closeness, best, axis=1) > 0, best, -1)
    return nodes
