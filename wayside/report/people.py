"""The report of a task on people's records, and its predictions."""

import importlib
import importlib.util
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from wayside.report.account import account
from wayside.report.cells import cell
from wayside.report.drawing import OTHERS, OURS, draw, label
from wayside.report.findings import Findings
from wayside.report.page import render
from wayside.report.round_charts import plot_bytes, plot_learning, plot_trust
from wayside.report.spread import Spread, by_person, spread_of
from wayside.report.summary import Report, figure
from wayside.simulation.occasion import Occasion
from wayside.simulation.people.outcome import Outcome
from wayside.simulation.people.resident import SERVED, SHARED, PersonResult


class PeopleReport(Report, frozen=True, kw_only=True):
    people: int
    spread: Spread
    details: dict[str, Any]  # the task's own

    def headline(self) -> str:
        metric = self.spread.metric
        beside = ", ".join(
            f"{label(name).lower()}: {figure(own[metric])}"
            for name, own in self.baselines.items()
            if metric in own
        )
        return f"Test {metric} {figure(self.test.get(metric, np.nan))}{f' ({beside})' if beside else ''}"


def compose(outcomes: Sequence[Outcome], occasion: Occasion) -> tuple[PeopleReport, str]:
    """The report and its page. They show the first outcome; the others are further seeds."""
    first = outcomes[0]
    simulation, federation, found = first.simulation, first.federation, _findings(first)
    metric, baselines = simulation.definition.headline, dict(first.metrics)
    served, shared = baselines.pop(SERVED), baselines.pop(SHARED)
    metric = metric if metric in served else next(iter(served))
    for name, metrics in found.baselines.items():
        baselines[name] = {**baselines.get(name, {}), **metrics}
    held = [len(result.people) for result in federation.results]
    notes = [*first.dataset.notes, *found.notes]
    report = PeopleReport(
        **account(simulation, first.artifact.manifest, federation, held, occasion, notes),
        test={**served, **found.test},
        test_shared_model=shared,
        baselines=baselines,
        people=len(first.people),
        spread=spread_of(outcomes, metric),
        details=dict(found.details),
    )
    charts = [
        *found.charts,
        draw("Spread over people", partial(_plot_spread, outcome=first, metric=metric)),
        draw("Learning curve", partial(plot_learning, report=report, error="error")),
        draw("Bytes", partial(plot_bytes, report=report)),
        draw("Trust over time", partial(plot_trust, report=report))
        if report.privacy.mode != "private"
        else None,
    ]
    return report, render("people.html.jinja", report, charts=filter(None, charts), tables=found.tables)


def write_predictions(people: Sequence[PersonResult], path: Path) -> None:
    """Rows of the person and the task's own columns."""
    columns = list(dict.fromkeys(column for person in people for column in person.predictions))
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(map(cell, ["person", *columns])) + "\n")
        for person in people:
            count = len(next(iter(person.predictions.values()), ()))
            values = [person.predictions.get(column, [None] * count) for column in columns]
            for row in zip([person.name] * count, *values, strict=True):
                file.write(",".join(_written(value) for value in row) + "\n")


def _written(value: object) -> str:
    return cell(value) if isinstance(value, str) and value else "" if value is None else str(value)


def _findings(outcome: Outcome) -> Findings:
    name = f"wayside.report.tasks.{outcome.simulation.task.replace('-', '_')}"
    if not outcome.simulation.source.replace("-", "").isalnum() or not importlib.util.find_spec(name):
        return Findings()
    found: Findings = importlib.import_module(name).findings(outcome)
    return found


def _plot_spread(axes: Axes, outcome: Outcome, metric: str) -> str:
    """With one test example each, people are only right or wrong, so a finer measure takes the headline's place."""
    measures = (metric, *outcome.metrics[SERVED])
    metric = next((one for one in measures if len(set(by_person(outcome, SERVED, one).values())) > 2), metric)
    rivals = [variant for variant in outcome.totals if variant != SERVED and SHARED not in variant]
    drawn = False
    for variant, colour in zip([SERVED, *rivals], (OURS, *OTHERS), strict=False):
        if values := sorted(by_person(outcome, variant, metric).values()):
            ranks = 100 * (np.arange(len(values)) + 0.5) / len(values)
            axes.plot(
                ranks, values, color=colour, linewidth=2.2 if variant == SERVED else 1.2, label=label(variant)
            )
            drawn = True
    axes.set(xlabel="People, sorted by their own result (%)", ylabel=metric)
    return "Each person's mean over their test examples." if drawn else ""
