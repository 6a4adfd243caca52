"""Turns a run's JUnit XML into one self-contained page: `python -m hwtests.hil.report JUNIT.xml`."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, parse

from jinja2 import Environment, PackageLoader, StrictUndefined

FIGURE = "figure: "  # begins the name of a property that holds a measurement
OUTCOMES = {"error": "failed", "failure": "failed", "skipped": "skipped"}


@dataclass(frozen=True)
class Result:
    outcome: str
    message: str
    detail: str
    figures: dict[str, str]


@dataclass(frozen=True)
class Column:
    name: str
    hardware: str
    description: str


@dataclass
class Table:
    columns: list[Column] = field(default_factory=list)
    rows: dict[str, dict[str, Result]] = field(default_factory=dict)  # by test, then by target


def write_report(junit: Path) -> Path:
    """Writes report.html beside it. Tests that are on no target of the inventory get a table of their own."""
    root, targets, others = parse(junit).getroot(), Table(), Table()
    for case in root.iter("testcase"):
        given = {one.get("name", ""): one.get("value", "") for one in case.iter("property")}
        column = Column(*(given.get(f"target {key}", "") for key in ("name", "hardware", "description")))
        table = targets if column.name else others
        if column not in table.columns:
            table.columns.append(column)
        row = table.rows.setdefault(_title(case.get("name", ""), column.name), {})
        if column.name not in row or row[column.name].outcome != "failed":  # a teardown is a case of its own
            row[column.name] = _result(case, given)
    tables = [table for table in (targets, others) if table.rows]
    outcomes = [one.outcome for table in tables for row in table.rows.values() for one in row.values()]
    templates = Environment(
        loader=PackageLoader("hwtests.hil", "."), autoescape=True, undefined=StrictUndefined
    )
    page = templates.get_template("report.html.jinja").render(
        tables=tables,
        counts={outcome: outcomes.count(outcome) for outcome in ("passed", "failed", "skipped")},
        any_real=any(column.hardware == "real" for column in targets.columns),
        suite=next(root.iter("testsuite")).attrib,
    )
    path = junit.with_name("report.html")
    path.write_text(page, encoding="utf-8")
    return path


def _title(test: str, target: str) -> str:
    name, _, parameters = test.removesuffix("]").partition("[")
    case = parameters.removeprefix(target).strip("-")
    words = name.removeprefix("test_").replace("_", " ").capitalize()
    return f"{words} ({case})" if case else words


def _result(case: Element, properties: dict[str, str]) -> Result:
    figures = {
        name.removeprefix(FIGURE): text for name, text in properties.items() if not name.startswith("target ")
    }
    for tag, outcome in OUTCOMES.items():
        if (found := case.find(tag)) is not None:
            return Result(outcome, found.get("message", ""), found.text or "", figures)
    return Result("passed", "", "", figures)


if __name__ == "__main__":
    print(write_report(Path(sys.argv[1])))
