"""How far time has come, when neither the device's clock nor any one sensor's can be trusted.

A board with no battery boots at 1970 or at the time that it lost power; a sensor's clock can be years out; and
local time repeats an hour each autumn. So a reading may lie a little past the newest one or past the device's
clock, and anything else has to persist, with nothing to contradict it, before it is believed.
"""

import numpy as np

from edge_agent.readings.records import Parcel
from fleet_core.arrays import Flags, Indices

SLACK_STEPS = 2
LEAST_SLACK_S = 600
PERSISTENCE = 3  # distinct steps
MAX_DOUBTED = 64  # parcels


class Frontier:
    def __init__(self, newest_s: int) -> None:
        self.newest_s = newest_s
        self._doubted: list[Parcel] = []
        self._behind: set[int] = set()

    def sift(self, parcel: Parcel, clock_s: int, step_s: int) -> tuple[Flags, list[Parcel]]:
        """Which readings to believe; and, if a leap ahead is now believed, those that were doubted before."""
        slack_s = max(SLACK_STEPS * step_s, LEAST_SLACK_S)
        reach = max(self.newest_s, clock_s)
        ahead = np.concatenate([[reach], np.unique(parcel.times[parcel.times > reach])])
        leaps = np.flatnonzero(np.diff(ahead) > slack_s)
        believed = parcel.times <= ahead[leaps[0] if len(leaps) else -1]
        times = parcel.times[believed]
        if (times >= self.newest_s).any():
            self.newest_s = int(times.max())
            self._behind.clear()
            # Within one parcel, such as a file with gaps, the later readings may still prove themselves.
            self._doubted.clear()
        elif self.newest_s > clock_s + slack_s:
            self._step_back(set(times[np.abs(times - clock_s) <= slack_s].tolist()), step_s)
        if believed.all():
            return believed, []
        earlier = self._doubted
        self._doubted = [*earlier[1 - MAX_DOUBTED :], parcel.where(~believed)]
        proven_s = _end_of_last_run(np.concatenate([one.times for one in self._doubted]), step_s, slack_s)
        if proven_s is None or _is_lone(parcel, believed):
            return believed, []
        self.newest_s, self._doubted = proven_s, []
        return parcel.times <= proven_s, [one.where(one.times <= proven_s) for one in earlier]

    def _step_back(self, times: set[int], step_s: int) -> None:
        """Readings that agree with the device's clock, far behind the newest: that one was wrong, or is past."""
        self._behind |= times
        if len({time // step_s for time in self._behind}) >= PERSISTENCE:
            self.newest_s = max(self._behind)
            self._behind.clear()


def _end_of_last_run(times: Indices, step_s: int, slack_s: int) -> int | None:
    distinct = np.unique(times)
    runs = np.split(distinct, np.flatnonzero(np.diff(distinct) > slack_s) + 1)
    return max((int(run[-1]) for run in runs if len(np.unique(run // step_s)) >= PERSISTENCE), default=None)


def _is_lone(parcel: Parcel, believed: Flags) -> bool:
    """Whether the leap is one that most of the parcel's sensors have not made."""
    return 2 * len(np.unique(parcel.columns[~believed])) < len(np.unique(parcel.columns))
