"""A job's history as charts. Places are percentages of the plot, so its text keeps its size on any screen."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from coordinator.api.records import RoundView, TrialView
from coordinator.dashboard import words

TICKS = 4
MOST_DOTS = 60

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def over(cls, values: Sequence[float]) -> Self:
        """With whole, round steps."""
        step = max(round_step((max(values) - min(values)) / TICKS or 1), 1)
        low = math.floor(min(values) / step) * step
        return cls(low, max(math.ceil(max(values) / step) * step, low + step), step)

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def ticks(self, label: Callable[[float], str]) -> list[tuple[float, str]]:
        values = (
            self.low + index * self.step for index in range(round((self.high - self.low) / self.step) + 1)
        )
        return [(self.place(value), label(value)) for value in values]


@dataclass(frozen=True)
class Series:
    name: str
    style: str  # a class in the style sheet. Each differs in shape as well as colour
    line: Sequence[Point] = ()
    dots: Sequence[Point] = ()


@dataclass(frozen=True)
class Chart:
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]  # counted from the bottom
    series: list[Series]  # counted from the top left


@dataclass(frozen=True)
class Bar:
    name: str
    error: float  # in percent of the baseline's
    length: float


@dataclass(frozen=True)
class Bars:
    bars: list[Bar]  # the worst first
    baseline: float


def round_step(least: float) -> float:
    """The first of 1, 2, 5, 10, 20 and so on that is no smaller."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def error_of(skill: float) -> float:
    """In percent of the baseline's."""
    return 100 * (1 - skill)


def error_chart(trials: Sequence[TrialView], baseline: str) -> Chart | None:
    scored = [(trial, (trial.round, error_of(trial.skill))) for trial in trials if trial.skill is not None]
    if not scored:
        return None
    points = [point for _, point in scored]
    spreads = [(trial.round, trial.spread) for trial in trials if trial.spread]
    edge = [(at, error_of(spread.worst)) for at, spread in spreads]
    edge += [(at, error_of(spread.best)) for at, spread in reversed(spreads)]
    promoted = [point for trial, point in scored if trial.promoted]
    series = [
        Series("Best to worst served", "band", edge),
        Series(baseline.capitalize(), "second", [(points[0][0] - 1, 100), (points[-1][0], 100)]),
        Series("Candidate", "first", points, promoted if len(points) <= MOST_DOTS else ()),
        Series("Not promoted", "refused", (), [point for trial, point in scored if not trial.promoted]),
    ]
    return _chart(series, "{:.0f}%".format)


def bytes_chart(rounds: Sequence[RoundView]) -> Chart | None:
    up, down = [(one.round, one.bytes_up) for one in rounds], [(one.round, one.bytes_down) for one in rounds]
    return _chart(
        [_trace("From devices", "first", up), _trace("To devices", "second", down)], words.size, [0]
    )


def rounds_chart(rounds: Sequence[RoundView]) -> Chart | None:
    used = [(one.round, one.contributors) for one in rounds]
    lost = [(one.round, one.rejected + one.abandoned) for one in rounds]
    series = [
        _trace("Contributing devices", "first", used),
        _trace("Cohorts set aside or abandoned", "second", lost),
    ]
    return _chart(series, words.count, [0])


def fairness_bars(trial: TrialView) -> Bars | None:
    if trial.spread is None:
        return None
    skills: Iterable[tuple[str, float]] = trial.spread.districts.items()
    if trial.spread.across == "groups":
        skills = [(f"{group.district or 'Group'} of {group.devices}", group.skill) for group in trial.groups]
    errors = sorted(((name, error_of(skill)) for name, skill in skills), key=lambda pair: -pair[1])
    longest = 1.02 * max(100, errors[0][1])
    return Bars([Bar(name, error, 100 * error / longest) for name, error in errors], 100 * 100 / longest)


def _trace(name: str, style: str, points: Sequence[Point]) -> Series:
    return Series(name, style, points, points if len(points) == 1 else ())


def _chart(
    series: Sequence[Series], label: Callable[[float], str], including: Sequence[float] = ()
) -> Chart | None:
    points = [point for one in series for point in (*one.line, *one.dots)]
    if not points:
        return None
    across, up = Axis.over([x for x, _ in points]), Axis.over([*including, *(y for _, y in points)])

    def placed(some: Sequence[Point]) -> list[Point]:
        return [(across.place(x), round(100 - up.place(y), 2)) for x, y in some]

    drawn = [
        Series(one.name, one.style, placed(one.line), placed(one.dots))
        for one in series
        if one.line or one.dots
    ]
    return Chart(across.ticks(words.count), up.ticks(label), drawn)
