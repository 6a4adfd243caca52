"""An operator's towers, and where a phone probably is when each one serves it."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.spatial import KDTree

from fleet_core.arrays import Doubles

RIVALS = 16
STENCIL = 96


class Towers:
    """Positions by area code and cell id. A cell id alone will do where no other area has the same."""

    def __init__(self, places: Mapping[tuple[str, str], Doubles]) -> None:
        self._places = dict(
            zip(places, coverage_centres(np.reshape([*places.values()], (-1, 2))), strict=True)
        )
        self._by_cell: dict[str, Doubles] = {}
        for (_, cell), xy in self._places.items():
            self._by_cell[cell] = np.full(2, np.nan) if cell in self._by_cell else xy

    def locate(self, cells: Sequence[tuple[str, str]]) -> Doubles:
        """(n, 2) metres, NaN for a tower that is unknown or ambiguous."""
        unknown, found = np.full(2, np.nan), {}
        for area, cell in set(cells):
            without_area = self._places.get(("", cell), unknown) if area else self._by_cell.get(cell, unknown)
            found[area, cell] = self._places.get((area, cell), without_area)
        return np.array([found[cell] for cell in cells])


def coverage_centres(xy: Doubles) -> Doubles:
    """The centre of the area that each tower (n, 2) serves. It lies away from the tower's neighbours."""
    known = ~np.isnan(xy).any(axis=1)
    sites, site = np.unique(xy[known].round(), axis=0, return_inverse=True)
    if len(sites) <= RIVALS:
        return xy
    tree = KDTree(sites)
    reach_m = 2 * float(np.median(tree.query(sites, 2)[0][:, 1]))
    order = np.arange(STENCIL // 2) + 0.5
    half = (
        3.5 * reach_m * np.sqrt(order / len(order)) * np.exp(2.39996j * order)
    )  # a sunflower fills a disc evenly
    stencil = np.column_stack([np.r_[half.real, -half.real], np.r_[half.imag, -half.imag]])

    def strength(distance_m: Doubles) -> Doubles:
        return np.asarray((1 + (distance_m / reach_m) ** 2) ** -2.5)

    shifts = []
    for block in np.array_split(sites, len(sites) // 1000 + 1):
        share = strength(np.hypot(*stencil.T)) / strength(
            tree.query(block[:, None] + stencil, RIVALS)[0]
        ).sum(-1)
        shifts.append(share @ stencil / share.sum(axis=1, keepdims=True))
    centres = xy.copy()
    centres[known] += np.concatenate(shifts)[site]
    return centres
