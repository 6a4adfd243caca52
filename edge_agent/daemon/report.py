"""What the agent says of itself at `/status`."""

from typing import Literal

import msgspec

from edge_agent.readings.records import Receipt
from edge_agent.serving.bulletin import Origin, Scores, name_model
from fleet_core.job.spec import TRAFFIC


class JobReport(msgspec.Struct, frozen=True):
    job: int
    version: int | None  # the newest that it holds
    served: int | None
    updates: int  # since the agent started
    finished: bool
    epsilon: float
    why_not: str | None


class Report(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    name: str
    profile: str
    state: str
    uplink: str
    task: str = TRAFFIC
    people: int = 0
    newest_reading: str | None = None
    sensors: int = 0
    readings: Receipt = msgspec.field(default_factory=Receipt)
    model: Origin | None
    adaptations: int  # since the agent started
    scores: Scores = msgspec.field(default_factory=Scores)
    jobs: list[JobReport]
    epsilon_spent: float
    month_bytes: int | None
    peak_mib: float
    reader_peak_mib: float = 0.0
    problems: list[str]


def describe(report: Report) -> str:
    counts, scores = report.readings, report.scores
    aside = ", ".join(
        f"{count:,} {fault.replace('_', ' ')}" for fault, count in counts.set_aside.items() if count
    )
    lines = [
        ("Device", f"{report.name}, profile {report.profile}, {report.state}"),
        ("Uplink", report.uplink),
        ("Sensors", f"{report.sensors}, newest reading {report.newest_reading or 'none'}"),
        (
            "Readings",
            f"{counts.stored:,} stored, {counts.repeated:,} repeated, {counts.corrected:,} corrected",
        ),
        ("Set aside", aside or "none"),
        *(("", problem) for problem in counts.problems[-3:]),
        ("Model", name_model(report.model)),
    ]
    if report.task != TRAFFIC:
        model = name_model(report.model) if report.model else "none yet"
        lines[2:] = [("Records", f"for {report.task}; people: {report.people}"), ("Model", model)]
    if scores.count:
        covered = "" if scores.coverage is None else f"; intervals held {scores.coverage:.0%}"
        lines.append(("Error", f"MAE {scores.mae:.3g}, last value {scores.last_value_mae:.3g}{covered}"))
    for job in report.jobs:
        doing = "finished" if job.finished else job.why_not or "taking part"
        lines.append(
            (f"Job {job.job}", doing + (f"; epsilon {job.epsilon:.2f} spent" if job.epsilon else ""))
        )
    lines += [("Problem", problem) for problem in report.problems]
    return "\n".join(f"{label:<10} {text}" for label, text in lines)
