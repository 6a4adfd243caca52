"""Renders report.html: one file that asks the network for nothing."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from wayside.report.drawing import label
from wayside.report.summary import Report, figure


def render(template: str, report: Report, **parts: object) -> str:
    templates = Environment(
        loader=PackageLoader("wayside.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["label"] = label
    templates.filters["figure"] = figure
    return templates.get_template(template).render(report=report, **parts)
