"""Bayesian search for the settings that trade validation error, bytes and epsilon best.

The sampler is Optuna's multi-objective tree-structured Parzen estimator. Its study is rebuilt from the kept runs,
so that those are the only state.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import optuna
from optuna.distributions import FloatDistribution
from optuna.trial import Trial, TrialState

from fleet_core.errors import InputError
from wayside.tuning.executors import Executor
from wayside.tuning.jobs import Given, Value, as_settings, digest, job_digest, job_file
from wayside.tuning.runs import Figures, Run, Shelf
from wayside.tuning.space import Space

RANDOM_TRIALS = 6  # before the sampler has enough to learn from
MOST_REPEATS = 100  # proposals in a row that were tried before, after which the space counts as used up
TOLERANCE = 0.01  # of error, that the chosen job may give up for fewer bytes
LEAN = ("baselines=[]", "seeds=1")  # a trial needs no more
UNCOVERED = (
    "Tuning is not covered by a job's epsilon: every trial read the records in the clear, and the chosen settings "
    "depend on them. If the records describe people, tune on public or simulated ones."
)

Point = tuple[float, float, float]


@dataclass(frozen=True)
class Findings:
    """The first run is the job as it was given."""

    runs: list[Run]
    front: list[Run]
    chosen: Run


def search(
    given: Given, space: Space, trials: int, out: Path, executor: Executor, watch: Callable[[Run], None]
) -> Findings:
    """Goes on until `out` holds this many trials of the job."""
    job = given.load(over=LEAN)
    shelf = Shelf(out / "runs" / job_digest(job))
    if shelf.get(digest({})) is None:
        [(_, figures)] = executor.run([(None, job_file(job))], with_test=False)
        if isinstance(figures, str):
            raise InputError(figures)
        shelf.put(digest({}), first := Run(number=1, figures=figures))
        watch(first)
    runs = shelf.all()
    study = _study(space, runs, job.seed)

    def keep(trial: Trial, changes: dict[str, Value], result: Figures | str) -> None:
        figures, failure = (None, result) if isinstance(result, str) else (result, None)
        runs.append(Run(number=runs[-1].number + 1, changes=changes, figures=figures, failure=failure))
        shelf.put(digest(changes), runs[-1])
        _tell(study, trial, figures)
        watch(runs[-1])

    def jobs() -> Iterator[tuple[tuple[Trial, dict[str, Value]], str]]:
        for trial, changes in _proposals(study, space, shelf, trials - len(runs)):
            try:
                text = job_file(given.load(over=[*as_settings(changes), *LEAN]))
            except InputError as error:  # settings that are each fine may still clash
                keep(trial, changes, str(error))
            else:
                yield (trial, changes), text

    for (trial, changes), result in executor.run(jobs(), with_test=False):
        keep(trial, changes, result)
    return Findings(runs, front_of(runs), choose(runs))


def point_of(figures: Figures) -> Point:
    return figures.validation, figures.bytes, figures.epsilon or math.inf


def front_of(runs: Sequence[Run]) -> list[Run]:
    """The runs that no other one beats in one objective without losing in another, least error first."""
    points = [(point_of(run.figures), run) for run in runs if run.figures]
    return [
        run
        for point, run in sorted(points, key=lambda pair: pair[0])
        if not any(other != point and all(map(operator.le, other, point)) for other, _ in points)
    ]


def choose(runs: Sequence[Run]) -> Run:
    """The fewest bytes near the least error, among runs as private as the first and, if it was, federated."""
    first = runs[0].figures
    assert first
    fit = [
        (point_of(run.figures), run)
        for run in runs
        if run.figures
        and point_of(run.figures)[2] <= point_of(first)[2]
        and run.figures.federated >= first.federated
    ]
    least = min(error for (error, _, _), _ in fit)
    near = [(point, run) for point, run in fit if point[0] <= least + TOLERANCE * abs(least)]
    return min(near, key=lambda pair: (pair[0][1], pair[0][2], pair[0][0]))[1]


def _study(space: Space, runs: Sequence[Run], seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # A resumed search must not draw its first trials again.
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=(seed + len(runs)) % 2**32)
    study = optuna.create_study(directions=["minimize"] * 3, sampler=sampler)
    for run in runs:
        if run.figures and run.changes.keys() == space.keys():
            try:
                trial = optuna.create_trial(
                    params=run.changes, distributions=space, values=_values(run.figures)
                )
            except ValueError:  # from a search with other ranges
                continue
            study.add_trial(trial)
    return study


def _proposals(
    study: optuna.Study, space: Space, shelf: Shelf, count: int
) -> Iterator[tuple[Trial, dict[str, Value]]]:
    proposed, repeats = set[str](), 0
    while len(proposed) < count and repeats < MOST_REPEATS:
        if repeats > MOST_REPEATS // 10:  # the sampler has settled, and chance may still find what is left
            study.enqueue_trial(optuna.create_study().ask(space).params)
        trial = study.ask(space)
        changes = {key: _rounded(value, space[key]) for key, value in trial.params.items()}
        kept = shelf.get(name := digest(changes))
        if kept or name in proposed:
            _tell(study, trial, kept.figures if kept else None)
            repeats += 1
        else:
            proposed.add(name)
            repeats = 0
            yield trial, changes


def _rounded(value: Value, distribution: object) -> Value:
    """Three digits are all that matter, and make a job file that people can read."""
    if not isinstance(distribution, FloatDistribution):
        return value
    return min(max(float(f"{value:.3g}"), distribution.low), distribution.high)


def _tell(study: optuna.Study, trial: Trial, figures: Figures | None) -> None:
    if figures:
        study.tell(trial, _values(figures))
    else:
        study.tell(trial, state=TrialState.FAIL)


def _values(figures: Figures) -> list[float]:
    """In the objectives' order, but finite, since the sampler measures volumes between them."""
    error, size, epsilon = point_of(figures)
    return [error, math.log1p(size), 1 - 1 / (1 + epsilon / 8)]
