"""Estimates the chance that a trace is matched to its owner, on the owner's device.

The re-identifier holds a heat map of everyone's past, and names the person whose map is most like the trace's, as in
Maouche et al. (2017). The device has its owner's past only. For the others it makes up decoys, from the public list
of places and, if it has them, the visitors that a `places` job has released.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from edge_agent.intake.checkins.positions import points_km
from fleet_core.arrays import Doubles, Indices

SCALES_KM = (0.1, 0.4, 1.6, 6.4, 25.6)  # of the cells. The re-identifier uses whichever serves it best
DECOYS = 1000
DECOY_PLACES = 60
ROAMING_KM = 3.0  # from a decoy's home, where a place's pull has fallen to a quarter
POOL = 10_000  # places, drawn by weight, that decoys choose from


class Decoys:
    def __init__(self, places: Doubles, weights: Doubles, rng: np.random.Generator) -> None:
        """Each has a home, and visits places by their weight and nearness: its first ones most."""
        pool = points_km(*places[rng.choice(len(places), POOL, p=weights / weights.sum())].T)
        visited = np.empty((DECOYS, DECOY_PLACES, 3))
        for number, home in enumerate(pool[:DECOYS]):
            pull = np.cumsum((1 + cdist(home[None], pool)[0] / ROAMING_KM) ** -2)
            visited[number] = pool[np.searchsorted(pull, rng.random(DECOY_PLACES) * pull[-1])]
        owners = np.repeat(np.arange(DECOYS), DECOY_PLACES)
        visits = np.tile(1 / np.arange(1, DECOY_PLACES + 1), DECOYS)
        self._maps = []
        for scale in SCALES_KM:
            cells, columns = np.unique(_cells(visited.reshape(-1, 3), scale), return_inverse=True)
            maps = csr_array(
                (visits / visits[:DECOY_PLACES].sum(), (columns, owners)), (len(cells) + 1, DECOYS)
            )
            self._maps.append((cells, maps.sqrt()))  # the last row stands for cells that no decoy visits

    def risks(self, traces: Doubles, past: Doubles, people: int) -> Doubles:
        """(scales, traces): the chance that none of `people - 1` decoys matches a trace as well as `past` does.

        `traces` is (traces, points, 2), with NaN for dropped points.
        """
        owners, kept = np.nonzero(np.isfinite(traces[:, :, 0]))
        points, known, risks = points_km(*traces[owners, kept].T), points_km(*past.T), []
        for scale, (cells, maps) in zip(SCALES_KM, self._maps, strict=True):
            seen, columns = np.unique(_cells(points, scale), return_inverse=True)
            heat = csr_array((np.ones(len(owners)), (owners, columns)), (len(traces), len(seen))).sqrt()
            theirs = maps[_rows(cells, seen)]
            rarity = np.log((DECOYS + 2) / (np.diff(theirs.indptr) + 1))
            own_cells, counts = np.unique(_cells(known, scale), return_counts=True)
            own = np.append(np.sqrt(counts / counts.sum()), 0)[_rows(own_cells, seen)]
            heat.data *= rarity[heat.indices]
            rivals = ((heat @ theirs).toarray() >= (heat @ own)[:, None]).mean(axis=1)
            risks.append((1 - rivals) ** (people - 1))
        return np.array(risks)


def _cells(points: Doubles, scale_km: float) -> Indices:
    """A number for each point's cube of space."""
    return np.asarray(np.floor(points / scale_km).astype(np.int64) @ np.array([1, 1 << 20, 1 << 40]))


def _rows(cells: Indices, wanted: Indices) -> Indices:
    """Where each wanted cell is among the sorted `cells`, or one past their end."""
    at = np.searchsorted(cells, wanted)
    return np.where(cells[at % len(cells)] == wanted, at, len(cells))
