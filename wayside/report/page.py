"""Renders report.html: one file that asks the network for nothing."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from wayside.report.charts import draw_charts, label
from wayside.report.summary import Report
from wayside.report.traffic import Scored


def render(report: Report, scored: Scored) -> str:
    templates = Environment(
        loader=PackageLoader("wayside.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["label"] = label
    templates.filters["figure"] = figure
    return templates.get_template("report.html.jinja").render(
        report=report, charts=draw_charts(report, scored)
    )


def figure(value: float) -> str:
    """Four significant digits, or a dash for an error over no readings."""
    if value != value:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.4g}"
