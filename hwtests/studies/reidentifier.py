"""Names the owner of a week of check-ins. It shares nothing with the estimate that devices choose by.

It is a ridge classifier, trained on everyone's real earlier weeks under the same protection as the week in question.
It sees latitude-longitude cells at six sizes, and the weekday and hour, which no protection changes.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve
from scipy.sparse import csr_array, diags_array, hstack

from fleet_core.arrays import Doubles, Indices

CELLS_DEGREES = (0.0005, 0.002, 0.007, 0.025, 0.09, 0.3)
RIDGE = 1.0
TIME_WEIGHT = 0.5  # beside each size of cell

Week = tuple[Doubles, Indices]
"""Its points, with NaN for those dropped, and the hour of the week of each."""


def name_owners(known: Sequence[Week], owners: Indices, asked: Sequence[Week]) -> Indices:
    features = _features([*known, *asked])
    old, new = features[: len(known)], features[len(known) :]
    gram = (old @ old.T).toarray() + RIDGE * np.eye(len(known), dtype=np.float32)
    dual = solve(gram, np.eye(owners.max() + 1, dtype=np.float32)[owners], assume_a="pos")
    return np.asarray((new @ (old.T @ dual)).argmax(axis=1))


def _features(weeks: Sequence[Week]) -> csr_array:
    points, hours = (np.concatenate(column) for column in zip(*weeks, strict=True))
    rows, kept = np.repeat(np.arange(len(weeks)), [len(week[1]) for week in weeks]), np.isfinite(points[:, 0])
    cells = [np.floor(points[kept] / size) @ [1e7, 1] for size in CELLS_DEGREES]
    blocks = [_weighted(rows[kept], keys, len(weeks)) for keys in cells]
    blocks += [TIME_WEIGHT * _weighted(rows[kept], keys[kept], len(weeks)) for keys in (hours, hours % 24)]
    return csr_array(hstack(blocks), dtype=np.float32)


def _weighted(rows: Indices, keys: Doubles | Indices, count: int) -> csr_array:
    """TF-IDF, in rows of length 1."""
    columns = np.unique(keys, return_inverse=True)[1]
    table = csr_array((np.ones(len(rows)), (rows, columns)), (count, columns.max() + 1)).log1p()
    table.data *= np.log((count + 1) / np.bincount(table.indices))[table.indices]
    return csr_array(diags_array(1 / np.sqrt(table.power(2).sum(axis=1) + 1e-12)) @ table)
