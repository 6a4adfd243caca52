"""Estimates the chance that a trace is matched to its owner, on the owner's device.

The re-identifier holds a heat map of everyone's past, and names the person whose map is most like the trace's, as in
Maouche et al. (2017). The device has its owner's past only. For the others it makes up decoys, from the public list
of places and, if it has them, the visitors that a `places` job has released.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from edge_agent.intake.checkins.positions import points_km
from edge_agent.protection.protections import in_cells
from fleet_core.arrays import Doubles, Indices

# Cells. They include those of the protections, as the re-identifier knows how a trace was blurred.
SCALES_M = (100, 250, 1000, 5000, 20_000, 80_000)
DECOYS = 1000
DECOY_PLACES = 60
ROAMING_KM = 3.0  # from a decoy's home, where a place's pull has fallen to a quarter
POOL = 10_000  # places, drawn by weight, that decoys choose from


class Decoys:
    def __init__(self, places: Doubles, weights: Doubles, rng: np.random.Generator) -> None:
        """Each has a home, and visits places by their weight and nearness: its first ones most."""
        drawn = places[rng.choice(len(places), POOL, p=weights / weights.sum())]
        pool = points_km(*drawn.T)
        visited = np.empty((DECOYS, DECOY_PLACES, 2))
        for number, home in enumerate(pool[:DECOYS]):
            pull = np.cumsum((1 + cdist(home[None], pool)[0] / ROAMING_KM) ** -2)
            visited[number] = drawn[np.searchsorted(pull, rng.random(DECOY_PLACES) * pull[-1])]
        owners = np.repeat(np.arange(DECOYS), DECOY_PLACES)
        visits = np.tile(1 / np.arange(1, DECOY_PLACES + 1), DECOYS)
        self._maps = []
        for scale in SCALES_M:
            cells, columns = np.unique(_cells(visited.reshape(-1, 2), scale), return_inverse=True)
            maps = csr_array(
                (visits / visits[:DECOY_PLACES].sum(), (columns, owners)), (len(cells) + 1, DECOYS)
            )
            self._maps.append((cells, maps.sqrt()))  # the last row stands for cells that no decoy visits

    def risks(self, traces: Doubles, past: Doubles, people: int) -> Doubles:
        """(views, traces): the chance of a guess among the owner and all who match a trace as well as `past` does.

        Those who match better are not taken to win, as another re-identifier would rank them otherwise.
        A view is one size of cell, or the sum of a size and all coarser ones.
        `traces` is (traces, points, 2), with NaN for dropped points.
        """
        owners, kept = np.nonzero(np.isfinite(traces[:, :, 0]))
        points, leads = traces[owners, kept], []
        for scale, (cells, maps) in zip(SCALES_M, self._maps, strict=True):
            seen, columns = np.unique(_cells(points, scale), return_inverse=True)
            heat = csr_array((np.ones(len(owners)), (owners, columns)), (len(traces), len(seen))).sqrt()
            theirs = maps[_rows(cells, seen)]
            rarity = np.log((DECOYS + 2) / (np.diff(theirs.indptr) + 1))
            own_cells, counts = np.unique(_cells(past, scale), return_counts=True)
            own = np.append(np.sqrt(counts / counts.sum()), 0)[_rows(own_cells, seen)]
            heat.data *= rarity[heat.indices]
            length = np.sqrt(heat.power(2).sum(axis=1))[:, None] + 1e-12
            leads.append(((heat @ theirs).toarray() - (heat @ own)[:, None]) / length)
        from_coarsest = np.cumsum(leads[::-1], axis=0)[1:]
        rivals = (np.concatenate([leads, from_coarsest]) >= -1e-12).mean(axis=2)
        return np.asarray(1 / (1 + (people - 1) * rivals))


def _cells(points: Doubles, scale_m: float) -> Indices:
    """A number for each point's cell."""
    return np.asarray(np.rint(in_cells(points, scale_m) * 1e5).astype(np.int64) @ np.array([1 << 32, 1]))


def _rows(cells: Indices, wanted: Indices) -> Indices:
    """Where each wanted cell is among the sorted `cells`, or one past their end."""
    at = np.searchsorted(cells, wanted)
    return np.where(cells[at % len(cells)] == wanted, at, len(cells))
