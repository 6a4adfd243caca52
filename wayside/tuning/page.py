"""What a search leaves: a page, the same figures as JSON, and the chosen job file."""

import math
import textwrap
from functools import partial
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from wayside.report.drawing import OTHERS, OURS, draw
from wayside.report.summary import figure
from wayside.simulation.output import staged
from wayside.tuning.jobs import Given, as_settings, job_file
from wayside.tuning.runs import Run
from wayside.tuning.search import TOLERANCE, UNCOVERED, Findings, point_of

PAGE, FIGURES, JOB = "tune.html", "tune.json", "tuned.toml"
MOST_COLOURS = 5


def publish(given: Given, findings: Findings, out: Path) -> None:
    chosen = given.load(over=as_settings(findings.chosen.changes))
    heading = f"Trial {findings.chosen.number} of wayside tune: {describe(findings.chosen)}. {UNCOVERED}"
    job = textwrap.fill(heading, 100, initial_indent="# ", subsequent_indent="# ") + "\n\n" + job_file(chosen)
    charts = [
        draw("Error against bytes", partial(_bytes, findings)),
        draw("The search", partial(_progress, findings)),
    ]
    templates = Environment(
        loader=PackageLoader("wayside.tuning", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters.update(figure=figure, settings=as_settings)
    page = templates.get_template("tune.html.jinja").render(
        findings=findings, task=chosen.task, charts=charts, job=job, uncovered=UNCOVERED, tolerance=TOLERANCE
    )
    record = {
        "format": 1,
        "task": chosen.task,
        "note": UNCOVERED,
        "chosen": findings.chosen.number,
        "front": [run.number for run in findings.front],
        "trials": findings.runs,
    }
    with staged(out) as stage:
        (stage / PAGE).write_text(page, encoding="utf-8")
        (stage / JOB).write_text(job, encoding="utf-8")
        (stage / FIGURES).write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def describe(run: Run) -> str:
    if run.figures is None:
        return f"refused: {run.failure}"
    error, size, epsilon = point_of(run.figures)
    return f"validation error {figure(error)}, {figure(size / 1e6)} MB, {_privacy(epsilon)}"


def _privacy(epsilon: float) -> str:
    return f"epsilon {epsilon:g}" if math.isfinite(epsilon) else "no noise"


def _bytes(findings: Findings, axes: Axes) -> str:
    points = {run.number: point_of(run.figures) for run in findings.runs if run.figures}
    front = {run.number for run in findings.front}
    budgets = sorted({epsilon for _, _, epsilon in points.values()}, reverse=True)
    size = math.ceil(len(budgets) / MOST_COLOURS)
    for colour, first in zip((OURS, *OTHERS[1:]), range(0, len(budgets), size), strict=False):
        band = budgets[first : first + size]
        name = _privacy(band[-1]) + (f" to {band[0]:g}" if len(band) > 1 else "")
        axes.plot([], [], "o", color=colour, label=name.capitalize())
        for number, (error, sent, epsilon) in points.items():
            if epsilon in band:
                fill = colour if number in front else "none"
                axes.plot(sent / 1e6, error, "o", color=colour, markerfacecolor=fill)
    marked = {findings.runs[0].number: "as given", findings.chosen.number: "chosen"}
    for number, name in marked.items():
        place = points[number][1] / 1e6, points[number][0]
        axes.annotate(name, place, xytext=(0, -14), textcoords="offset points", ha="center", fontsize=9)
    axes.set(xlabel="MB, up and down, for the whole fleet", ylabel="Validation error")
    sizes = [sent for _, sent, _ in points.values()]
    if 0 < 4 * min(sizes) < max(sizes):
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.margins(0.1)
    axes.figure.subplots_adjust(left=0.14)
    return "A point a trial. Filled points are on the front."


def _progress(findings: Findings, axes: Axes) -> str:
    errors = {run.number: run.figures.validation for run in findings.runs if run.figures}
    least = [min(list(errors.values())[: count + 1]) for count in range(len(errors))]
    axes.plot(list(errors), list(errors.values()), "o", color=OTHERS[0], markersize=4, label="Trial")
    axes.step(list(errors), least, where="post", color=OURS, label="Least so far")
    axes.set(xlabel="Trial", ylabel="Validation error")
    axes.locator_params(axis="x", integer=True)
    axes.figure.subplots_adjust(left=0.14)
    return "Trial 1 is the job as it was given. The search also seeks fewer bytes and a lower epsilon."
