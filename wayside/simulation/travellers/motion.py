"""How a person or a vehicle moves along a line, and what a GPS logger makes of it."""

from dataclasses import dataclass

import numpy as np

from fleet_core.arrays import Doubles, Flags

STEP_M = 5.0  # between the points of a course
CREEP = 0.3  # m/s, at the point of a stop
DRIFT_S = 40.0  # how long a receiver's error lasts
JUMPS, JUMP_M = 0.002, 200.0  # the share of fixes, and their spread
GAPS_PER_HOUR, GAP_S = 2.0, 70.0


@dataclass(frozen=True)
class Logger:
    every_s: int
    error_m: float


@dataclass(frozen=True, eq=False)
class Movement:
    time_s: Doubles  # (2n,) from the start: when each point is reached, and when it is left
    xy: Doubles  # (2n, 2)
    hidden: Flags  # (2n,) under ground


def move(xy: Doubles, limit: Doubles, wait_s: Doubles, acceleration: float, hidden: Flags) -> Movement:
    """As fast as the limits in m/s allow, from rest to rest, halting wherever there is a wait."""
    squares = np.where(wait_s > 0, CREEP, limit) ** 2
    squares[[0, -1]] = CREEP**2
    gain = 2 * acceleration * STEP_M * np.arange(len(xy))
    speeding_up = np.minimum.accumulate(squares - gain) + gain
    braking = np.minimum.accumulate((squares + 1.3 * gain)[::-1])[::-1] - 1.3 * gain
    speed = np.sqrt(np.maximum(np.minimum(speeding_up, braking), CREEP**2))
    driving_s = np.r_[0, 2 * STEP_M / (speed[1:] + speed[:-1])]
    return Movement(np.cumsum(np.column_stack([driving_s, wait_s])), xy.repeat(2, axis=0), hidden.repeat(2))


def wander(at: Doubles, scale: float, rng: np.random.Generator) -> Doubles:
    """Noise of about unit spread that changes over `scale`, at rising places from 0."""
    knots = np.arange(0, at[-1] + 2 * scale, scale)
    return np.asarray(1.2 * np.interp(at, knots, rng.normal(size=len(knots))))


def log(movement: Movement, logger: Logger, rng: np.random.Generator) -> tuple[Doubles, Doubles]:
    """The times (n,) and positions (n, 2) of the fixes."""
    end_s = movement.time_s[-1]
    time_s = np.arange(0, end_s + 1e-6, logger.every_s)
    xy = np.column_stack([np.interp(time_s, movement.time_s, axis) for axis in movement.xy.T])
    drift = np.column_stack([wander(time_s, DRIFT_S, rng) for _ in range(2)])
    xy += logger.error_m * rng.lognormal(0, 0.35) * (drift + 0.25 * rng.normal(size=xy.shape))
    xy += (rng.random((len(xy), 1)) < JUMPS) * rng.normal(0, JUMP_M, xy.shape)
    seen = np.interp(time_s, movement.time_s, movement.hidden) < 0.5
    for start_s in rng.uniform(0, end_s, rng.poisson(GAPS_PER_HOUR * end_s / 3600)):
        seen &= (time_s < start_s) | (time_s > start_s + rng.exponential(GAP_S))
    return time_s[seen], xy[seen]
