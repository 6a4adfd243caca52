"""What a task adds to its report. Text in it is shown as text, never as markup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wayside.report.drawing import Chart


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float | None]]  # floats are shown to four digits
    caption: str = ""


@dataclass(frozen=True)
class Findings:
    test: Mapping[str, float] = field(default_factory=dict)  # metrics that are not means over examples
    baselines: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    tables: Sequence[Table] = ()
    charts: Sequence[Chart | None] = ()
    details: Mapping[str, Any] = field(default_factory=dict)  # for report.json
    notes: Sequence[str] = ()
