"""Works out the time between a sensor's readings from stamps that have gaps, repeats and jitter."""

import numpy as np

from edge_agent.intake.settings import DAY_S
from fleet_core.arrays import Indices

# What a difference between stamps is rounded to. Those past an hour serve only to name the problem.
_STEPS_S = np.array(
    [s for s in range(1, DAY_S + 1) if DAY_S % s == 0 and (s % 60 == 0 or 60 % s == 0 or s == 90)]
)
_USUAL_S = np.array([30, 60, 300, 600, 900, 1800, 3600])


def find_steps(sensors: Indices, times: Indices, count: int) -> Indices | None:
    """Each of `count` sensors' step in seconds, from one entry per reading. None if no sensor has two times.

    A sensor has the file's step unless its own stamps keep steadily to another.
    """
    span = int(np.ptp(times)) + 1
    keys = np.sort(sensors * span + (times - times.min()), kind="stable")
    gaps, owners = np.diff(keys), keys // span
    within = (gaps > 0) & (owners[1:] == owners[:-1])
    if not within.any():
        return None
    owners, rounded = owners[1:][within], _round_gaps(gaps[within])
    tally = np.bincount(owners * len(_STEPS_S) + rounded, minlength=count * len(_STEPS_S)).reshape(count, -1)
    overall = tally.sum(axis=0)
    # Absent rows make multiples of the step, so take the shortest common gap that divides the commonest.
    common = (overall * 4 >= overall.max()) & (_STEPS_S[overall.argmax()] % _STEPS_S == 0)
    own = _STEPS_S[tally.argmax(axis=1)]
    steady = (tally.max(axis=1) >= np.maximum(20, 0.9 * tally.sum(axis=1))) & (own <= 3600)
    return np.asarray(np.where(steady, own, _STEPS_S[common.argmax()]))


def slots(times: Indices, step_s: int) -> Indices:
    """The step that each stamp falls in, so 00:14 is in the quarter from 00:00.

    Where stamps scatter around the steps' beginnings, those a little early belong to the next step.
    """
    slack, into = step_s // 10, times % step_s
    return (times + (slack if (into <= slack).mean() > 0.2 else 0)) // step_s


def _round_gaps(gaps: Indices) -> Indices:
    """Indices into `_STEPS_S`. A gap within a tenth of a usual step is that step."""
    distinct, which = np.unique(np.minimum(gaps, DAY_S), return_inverse=True)
    off = np.abs(np.log(distinct[:, None] / _STEPS_S))
    off[np.isin(_STEPS_S, _USUAL_S) & (off < 0.1)] = -1
    return np.asarray(off.argmin(axis=1)[which], np.int64)
