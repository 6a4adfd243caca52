"""The cells of a heat map, from public values: stated bounds, or the catalogue of places."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fleet_core.arrays import Doubles, Indices

MARGIN = 1e-4  # degrees, around the outermost places
DIGITS = 6


@dataclass(frozen=True)
class Grid:
    boxes: Doubles  # (cells, 2, 2): each cell's south-west and north-east corner. Neighbours come in runs

    @classmethod
    def over(cls, points: Doubles, cells: int, bounds: Doubles | None = None) -> "Grid":
        """Halves the map until there are that many cells: at the median of `points`, or in the middle with none."""
        if bounds is None:
            bounds = np.stack([points.min(axis=0) - MARGIN, points.max(axis=0) + MARGIN])
        inside = ((bounds[0] <= points) & (points < bounds[1])).all(axis=1)
        return cls(np.round(_halved(bounds, points[inside], cells), DIGITS))

    @staticmethod
    @lru_cache(maxsize=4)
    def parse(text: str) -> "Grid":
        return Grid(np.array(text.split(), float).reshape(-1, 2, 2))

    def __str__(self) -> str:
        return " ".join(f"{edge:.{DIGITS}f}" for edge in self.boxes.ravel())

    def __len__(self) -> int:
        return len(self.boxes)

    def count(self, points: Doubles, visits: Indices) -> Doubles:
        """Visits in each cell. Those off the map, or with no position, are in none."""
        at = points[:, None, :]
        return np.asarray(visits @ ((self.boxes[:, 0] <= at) & (at < self.boxes[:, 1])).all(axis=2), float)


def _halved(box: Doubles, points: Doubles, cells: int) -> list[Doubles]:
    if cells == 1:
        return [box]
    share, stretch = cells // 2 / cells, [1, np.cos(np.radians(box[:, 0].mean()))]
    spread = np.ptp(np.quantile(points, [0.1, 0.9], axis=0), axis=0) if len(points) > 1 else np.zeros(2)
    axis = int(np.argmax((spread if spread.any() else box[1] - box[0]) * stretch))
    cut = np.quantile(points[:, axis], share) if spread.any() else np.interp(share, [0, 1], box[:, axis])
    low, high, below = box.copy(), box.copy(), points[:, axis] < cut
    low[1, axis] = high[0, axis] = cut
    return _halved(low, points[below], cells // 2) + _halved(high, points[~below], cells - cells // 2)
