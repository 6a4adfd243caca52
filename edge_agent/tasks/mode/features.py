"""What tells modes apart, measured on one grid of time whatever the logger's rate.

Stop rate, velocity-change rate and heading-change rate, with their thresholds, follow Zheng et al. (2008). They are
shares of time here, as counts of points would depend on the rate.
"""

from typing import NamedTuple

import numpy as np

from fleet_core.arrays import Doubles
from fleet_core.roads.geometry import Projection

STEP_S = 10.0
STILL = 0.5  # m/s: a receiver at rest drifts at up to this
SLOW, TURN, VELOCITY_CHANGE = 3.4, np.radians(19), 0.26
DIP = 0.3  # of the top speed. A short stop shows in sparse fixes only as a dip
GAP_S, GAP_STEPS = 40.0, 4.0
IMPOSSIBLE = 120.0  # m/s
MOST_STEPS = 20_000  # over two days; the rest of a longer segment is not looked at


class Features(NamedTuple):
    """Speeds are in m/s, of the time spent moving. Each is a share, or the logarithm of what its name says."""

    top_speed: float  # the 85th percentile
    evenness: float  # the median, over the top speed
    peak: float  # the 95th percentile, over the top speed
    gap_share: float  # of the distance, crossed without fixes
    stop_share: float
    stops_per_km: float
    longest_run: float  # in metres, between stops
    slow_share: float
    velocity_change_share: float
    acceleration: float  # the 90th percentile of the change in a step, over the top speed
    heading_change_share: float
    length: float  # in metres
    straightness_share: float
    interval: float  # between fixes, in seconds


def plane(time_s: Doubles, degrees: Doubles) -> Doubles:
    """Positions (n, 2) in metres from the first, with any impossible leap closed up."""
    steps = np.diff(Projection(*degrees[len(degrees) // 2]).to_metres(degrees), axis=0)
    steps[np.hypot(*steps.T) > IMPOSSIBLE * np.diff(time_s)] = 0
    return np.concatenate([np.zeros((1, 2)), steps.cumsum(axis=0)])


def on_grid(time_s: Doubles, xy: Doubles) -> tuple[Doubles, Doubles]:
    """Times (m,) STEP_S apart, and the velocity (m - 1, 2) from each to the next. There are at least three."""
    grid_s = time_s[0] + STEP_S * np.arange(np.clip((time_s[-1] - time_s[0]) // STEP_S, 2, MOST_STEPS) + 1)
    return grid_s, np.diff([np.interp(grid_s, time_s, axis) for axis in xy.T]).T / STEP_S


def features_of(time_s: Doubles, xy: Doubles) -> Features:
    velocity = on_grid(time_s, xy)[1]
    speed = np.hypot(*velocity.T)
    if len(under_way := np.flatnonzero(speed > STILL)) > 1:  # labels often take in a wait at either end
        velocity, speed = (one[under_way[0] : under_way[-1] + 1] for one in (velocity, speed))
    moving = speed > STILL if len(under_way) > 1 else np.ones(len(speed), bool)
    median, top, peak = _percentiles(speed[moving], 0.5, 0.85, 0.95) + 0.01
    along_m = STEP_S * np.cumsum(speed * moving)
    length_m = along_m[-1] + 1

    dips = speed < max(DIP * top, STILL)
    stops = np.flatnonzero(dips[1:] & ~dips[:-1])
    either, both = moving[1:] | moving[:-1], moving[1:] & moving[:-1]
    change = np.abs(np.diff(speed))[either]
    turned = (velocity[1:] * velocity[:-1]).sum(axis=1) < np.cos(TURN) * speed[1:] * speed[:-1]

    step_s, step_m = np.diff(time_s), np.hypot(*np.diff(xy, axis=0).T)
    usual_s = min(_percentiles(step_s, 0.5)[0], 60.0)
    return Features(
        top_speed=np.log(top),
        evenness=np.log(median / top),
        peak=np.log(peak / top),
        gap_share=min(step_m[step_s > max(GAP_S, GAP_STEPS * usual_s)].sum() / length_m, 1.0),
        stop_share=float(np.mean(speed < max(0.1 * top, STILL))),
        stops_per_km=np.log(0.3 + 1000 * len(stops) / length_m),
        longest_run=np.log(np.diff(along_m[stops], prepend=0, append=length_m).max()),
        slow_share=float(np.mean(speed[moving] < SLOW)),
        velocity_change_share=float(np.mean(change > VELOCITY_CHANGE * speed[:-1][either])),
        acceleration=np.log(0.03 + _percentiles(change, 0.9)[0] / top),
        heading_change_share=(turned & both).sum() / max(both.sum(), 1),
        length=np.log(length_m),
        straightness_share=min(np.hypot(*(xy[-1] - xy[0])) / length_m, 1.0),
        interval=np.log(max(usual_s, 3.0)),
    )


def _percentiles(values: Doubles, *shares: float) -> Doubles:
    """As `np.quantile`, at a tenth of its overhead."""
    return np.asarray(
        np.interp(np.multiply(shares, len(values) - 1), np.arange(len(values)), np.sort(values))
    )
