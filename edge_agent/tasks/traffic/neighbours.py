"""Finds, among a device's sensors, those whose readings tell most about each one's next change."""

import numpy as np

from fleet_core.arrays import Floats, Indices

NEIGHBOURS = 4
_LEAD_STEPS = 4
NEWEST_STEPS = 6000  # enough for a steady correlation; bounds the work on long series
_GRAPH_BONUS = 0.1  # in units of correlation, for the closest sensor on the graph


def leading_sensors(filled: Floats, usual: Floats, graph: Floats | None) -> Indices:
    """(N, NEIGHBOURS) rows of `filled` (N, training steps), best first; -1 where there are too few.

    A sensor leads another if its reading correlates with the other's coming change, once the other's own
    reading and usual change are accounted for. Closeness on the graph counts in its favour.
    """
    filled, usual = filled[:, -NEWEST_STEPS:], usual[:, -NEWEST_STEPS:]
    now = unit_rows(filled[:, :-_LEAD_STEPS])
    expected = unit_rows(_without(unit_rows(np.nan_to_num(usual[:, _LEAD_STEPS:], nan=1.0)), now))
    change = unit_rows(filled[:, _LEAD_STEPS:] - filled[:, :-_LEAD_STEPS])
    change = unit_rows(_without(_without(change, now), expected))
    unexplained = 1 - (now @ now.T) ** 2 - (expected @ now.T) ** 2
    merit = change @ now.T / np.sqrt(np.maximum(unexplained, 1e-3))
    if graph is not None:
        closeness = np.maximum(graph, graph.T) * (1 - np.eye(len(graph), dtype=np.float32))
        merit += _GRAPH_BONUS * closeness / np.maximum(closeness.max(axis=1, keepdims=True), 1e-30)
    alive = now.any(axis=1)
    merit[~np.outer(alive, alive) | np.eye(len(merit), dtype=bool)] = -np.inf
    best = np.argsort(-merit, axis=1, kind="stable")[:, :NEIGHBOURS]
    leaders = np.full((len(merit), NEIGHBOURS), -1, np.int64)
    leaders[:, : best.shape[1]] = np.where(np.isfinite(np.take_along_axis(merit, best, axis=1)), best, -1)
    return leaders


def unit_rows(rows: Floats) -> Floats:
    """Rows with mean 0 and length 1, or all zeros if they were constant."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    length = np.linalg.norm(centred, axis=1, keepdims=True)
    unit: Floats = np.divide(centred, length, out=np.zeros_like(centred), where=length > 1e-4)
    return unit


def _without(rows: Floats, unit: Floats) -> Floats:
    rest: Floats = rows - (rows * unit).sum(axis=1, keepdims=True) * unit
    return rest
