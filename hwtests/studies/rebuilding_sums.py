"""How well a party to a staged pass can rebuild another device's newest readings from what it receives.

The onlooker is given more than it would have: the device's true readings over the whole training part, on which
it fits a ridge regression. A better method could only do better, so these errors are upper bounds.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edge_agent.intake.series import Series
from fleet_core.arrays import Doubles, Floats, Indices

PENALTIES = 10.0 ** np.arange(-4, 5)


def rebuilding_errors(
    victim: Series, steps: Indices, known: int, views: Mapping[str, Sequence[Floats]]
) -> dict[str, float]:
    """MAE past the first `known` steps, by view. Each array of a view has one row for each step."""
    truth = victim.values[steps].astype(np.float64)
    slot = victim.times[steps].astype(np.int64) % 86_400 // 1800
    usual = np.array([np.nanmean(truth[:known][slot[:known] == one], axis=0) for one in range(48)])[slot]
    surprise = np.nan_to_num(truth - usual)
    errors = {"time_of_day": float(np.abs(surprise[known:]).mean())}
    for name, arrays in views.items():
        seen = np.hstack([usual, *(np.nan_to_num(array).reshape(len(steps), -1) for array in arrays)])
        seen = (seen - seen[:known].mean(axis=0)) / (seen[:known].std(axis=0) + 1e-9)
        fitting = known * 4 // 5
        penalty = min(PENALTIES, key=lambda one: _ridge_error(seen[:known], surprise[:known], fitting, one))
        errors[name] = _ridge_error(seen, surprise, known, penalty)
    return {name: round(error, 2) for name, error in errors.items()}


def _ridge_error(seen: Doubles, wanted: Doubles, known: int, penalty: float) -> float:
    rows = seen[:known]
    slopes = np.linalg.solve(rows.T @ rows + penalty * np.eye(rows.shape[1]), rows.T @ wanted[:known])
    return float(np.abs(seen[known:] @ slopes - wanted[known:]).mean())
