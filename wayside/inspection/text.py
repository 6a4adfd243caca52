"""The inspection as a page of plain text."""

from collections.abc import Sequence

from edge_agent.intake.settings import DAY_S, spell_step
from edge_agent.intake.table import listing
from wayside.inspection.summary import Summary

LOW_COVERAGE = 0.8


def describe(summary: Summary, heat_map: Sequence[str]) -> str:
    sections = {
        "Read": _facts(summary),
        "Understood": [f"- {note}" for note in summary.notes],
        "Health": _health(summary),
        "Coverage": heat_map,
    }
    lines = []
    for title, body in sections.items():
        lines += [title, *(f"  {line}" for line in body), ""] if body else []
    lines += ["These lines in a job file read the data the same way:", "", *summary.job_lines.split("\n")]
    return "\n".join(map(printable, lines))


def printable(text: str) -> str:
    """Names come from the files, and must not reach a terminal or a picture as control codes."""
    return "".join(c if c.isprintable() else "?" for c in text)


def _facts(summary: Summary) -> list[str]:
    span = f"from {summary.start} to {summary.end}" if summary.start else "without dates"
    measure = f"{summary.quantity or 'readings'}{f' in {summary.unit}' if summary.unit else ''}"
    lines = [
        f"sensors      {summary.sensors:,}: {listing([one.sensor for one in summary.by_sensor], 3)}",
        f"steps        {summary.steps:,} of {spell_step(summary.step_seconds)}, {span}",
        f"values       {measure}: mean {summary.mean:.5g}, from {summary.minimum:g} to {summary.maximum:g}",
    ]
    if summary.value:
        lines[-1] += f" ({summary.value!r})"
    for other in summary.other_values:
        facts = (
            "no readings" if other.mean is None else f"mean {other.mean:.5g} of {other.readings:,} readings"
        )
        lines.append(f"also         {other.name!r}: {facts}")
    if summary.outside:
        lines.append(f"outside      {listing(summary.outside, 6)}")
    if graph := summary.graph:
        unlinked = f"; none for {listing(graph.unlinked, 3)}" if graph.unlinked else ""
        lines.append(f"graph        {graph.links:,} links{unlinked}")
    return lines


def _health(summary: Summary) -> list[str]:
    left_out = f"; empty days left out: {summary.days_left_out:,}" if summary.days_left_out else ""
    thin = [
        one.sensor
        for one in sorted(summary.by_sensor, key=lambda one: one.coverage)
        if one.coverage < LOW_COVERAGE
    ]
    longest = ", ".join(
        _duration(gap.seconds) + (f" from {gap.start[:16]}" if summary.start else "")
        for gap in summary.gaps[:3]
    )
    gaps = f"{len(summary.gaps):,} in all sensors at once; longest {longest}" if longest else "none"
    return [
        f"missing      {summary.missing:.2%} of the readings{left_out}",
        f"gaps         {gaps}",
        f"under {LOW_COVERAGE:.0%}    {_some(thin)}",
        f"stuck        {_some(summary.stuck)}",
        f"implausible  {_some(summary.implausible)}",
    ]


def _some(sensors: Sequence[str]) -> str:
    return f"{len(sensors):,}: {listing(sensors, 5)}" if sensors else "none"


def _duration(seconds: int) -> str:
    return f"{seconds / DAY_S:.1f} days" if seconds >= 2 * DAY_S else spell_step(seconds)
