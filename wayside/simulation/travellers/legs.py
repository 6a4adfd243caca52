"""One stretch of a trip in each of the five modes."""

from dataclasses import dataclass

import numpy as np

from fleet_core.arrays import Doubles, Indices
from wayside.simulation.travellers.city import Course
from wayside.simulation.travellers.motion import STEP_M, Movement, move, wander

RED = 0.4  # the chance of meeting a signal at red
BUS_STOP_M, STATION_M = 450.0, 1300.0


@dataclass(frozen=True)
class Habits:
    walking: float  # m/s
    cycling: float
    haste: float  # at the wheel, as a share of a road's speed
    acceleration: float  # m/s²

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "Habits":
        return cls(*(rng.lognormal(0, (0.13, 0.22, 0.14, 0.25)) * (1.3, 4.0, 1.0, 1.3)).tolist())


def travel(
    mode: str, course: Course, part: slice, habits: Habits, rush: float, rng: np.random.Generator
) -> Movement:
    xy, count = course.xy, len(course.xy)
    along: Doubles = np.arange(count, dtype=np.float64) * STEP_M
    wait_s, hidden = np.zeros(count), np.zeros(count, bool)
    mood = np.exp(0.15 * wander(along, 150.0, rng) + rng.normal(0, 0.07))
    traffic = course.free / (1 + rush * course.jam) * mood

    def halt(points: Indices, chance: float, mean_s: float) -> None:
        wait_s[points] += (rng.random(len(points)) < chance) * rng.gamma(2, mean_s / 2, len(points))

    def every(spacing_m: float) -> Indices:
        points = np.cumsum(rng.uniform(0.6, 1.4, count // 20 + 1) * spacing_m / STEP_M).astype(np.int64)
        return points[points < count]

    if mode == "walk":
        limit, acceleration = habits.walking * mood, 0.6
        xy = np.add(xy, 3 * np.column_stack([wander(along, 25.0, rng) for _ in range(2)]))
        halt(course.signals, RED, 20)
        halt(every(500), 0.4, 45)
    elif mode == "bike":
        limit, acceleration = np.minimum(habits.cycling * mood, course.corner), 0.5
        halt(course.signals, 0.7 * RED, 20)
    elif mode == "train":
        limit, acceleration, xy = np.full(count, rng.uniform(14, 25)), 0.8, _eased(xy)
        stations = every(STATION_M)
        halt(stations, 1, 35)
        if rng.random() < 0.5:
            hidden[part.start + 10 : part.stop - 10] = True
            hidden[stations[rng.random(len(stations)) < 0.4]] = False
    else:
        is_bus = mode == "bus"
        limit = np.minimum(np.minimum(0.9 * traffic, 17) if is_bus else habits.haste * traffic, course.corner)
        acceleration = 0.8 if is_bus else habits.acceleration
        halt(course.signals, RED, 20 + 12 * rush)
        halt(course.crossings, 0.04, 4)
        halt(every(300), 0.12 * rush, 15)  # queues
        halt(every(BUS_STOP_M * rng.choice([1, 1, 1, 2.5])), 0.75 * is_bus, 18 + 6 * rush)
    return move(xy[part], limit[part], wait_s[part], acceleration, hidden[part])


def _eased(xy: Doubles, reach: int = 60) -> Doubles:
    """Rails follow the main roads, in wide curves."""
    sums = np.cumsum(np.pad(xy, ((reach + 1, reach), (0, 0)), "reflect", reflect_type="odd"), axis=0)
    return np.asarray((sums[2 * reach + 1 :] - sums[: -2 * reach - 1]) / (2 * reach + 1))
