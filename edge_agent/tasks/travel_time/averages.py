"""The baselines: average speeds from everyone's earlier drives in one place, with no noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_agent.tasks.travel_time.drives import Drives
from edge_agent.tasks.travel_time.routes import DISTANCE, hours_of
from fleet_core.arrays import Doubles, Indices

BORROWED = 3.0  # average drives that each hour starts with, so that a rare hour is not left to chance


@dataclass(frozen=True, eq=False)
class Averages:
    """Only a simulation's baselines read it."""

    tested_from_s: float
    pace: float  # seconds a metre
    pace_by_hour: Doubles  # (48,)
    stretch_by_hour: Doubles  # (48,) over the time at the map's speeds


def averages_of(people: Sequence[Drives], test_share: float) -> Averages:
    depart_s, seconds, length_m, amounts = (
        np.concatenate([getattr(one, name) for one in people])
        for name in ("depart_s", "seconds", "length_m", "amounts")
    )
    tested_from_s = float(np.quantile(depart_s, 1 - test_share, method="higher"))
    earlier = depart_s < tested_from_s if depart_s.min() < tested_from_s else depart_s == tested_from_s
    hour, seconds = hours_of(depart_s[earlier]).astype(np.int64), seconds[earlier]
    return Averages(
        tested_from_s,
        float(seconds.sum() / length_m[earlier].sum()),
        _ratio_by(hour, seconds, length_m[earlier]),
        _ratio_by(hour, seconds, free_s(amounts[earlier])),
    )


def free_s(amounts: Doubles) -> Doubles:
    return np.asarray(amounts[:, :DISTANCE].sum(axis=1))


def _ratio_by(hour: Indices, above: Doubles, below: Doubles) -> Doubles:
    sums = [np.bincount(hour, values, 48) + BORROWED * values.mean() for values in (above, below)]
    return np.asarray(sums[0] / sums[1])
