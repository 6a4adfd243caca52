"""The facts about a series that `data inspect` prints, and the job file lines that would read it again."""

import json
from dataclasses import dataclass

import msgspec
import numpy as np

from edge_agent.intake.series import Series
from edge_agent.intake.settings import DataSettings
from fleet_core.arrays import Floats
from wayside.inspection.health import Gap, Health, SensorHealth


@dataclass(frozen=True)
class GraphSummary:
    links: int
    unlinked: tuple[str, ...]


@dataclass(frozen=True)
class OtherValue:
    name: str
    readings: int
    mean: float | None


@dataclass(frozen=True)
class Summary:
    sensors: int
    steps: int
    step_seconds: int
    start: str | None  # None when the data has no dates
    end: str | None
    missing: float
    mean: float
    minimum: float
    maximum: float
    readings: int
    quantity: str
    unit: str
    value: str  # the column that these figures describe; empty unless other values are listed
    other_values: tuple[OtherValue, ...]
    days_left_out: int
    outside: tuple[str, ...]
    notes: tuple[str, ...]
    job_lines: str
    graph: GraphSummary | None
    stuck: tuple[str, ...]
    implausible: tuple[str, ...]
    gaps: tuple[Gap, ...]
    by_sensor: tuple[SensorHealth, ...]


def summarize(series: Series, health: Health, graph: Floats | None, settings: DataSettings) -> Summary:
    readings = series.values[~np.isnan(series.values)]
    days = np.unique(series.times.astype("datetime64[D]")).astype(np.int64)
    return Summary(
        sensors=len(series.sensors),
        steps=len(series.times),
        step_seconds=series.step_s,
        start=str(series.times[0]) if series.dated else None,
        end=str(series.times[-1]) if series.dated else None,
        missing=1 - len(readings) / series.values.size,
        mean=float(readings.mean(dtype=np.float64)),
        minimum=float(str(readings.min())),  # through text, so that 61.7 does not print as 61.70000076
        maximum=float(str(readings.max())),
        readings=len(readings),
        quantity=series.quantity,
        unit=series.unit,
        value=str(dict(series.mapping).get("value", series.quantity)) if series.others else "",
        other_values=tuple(
            OtherValue(name, count, total / count if count else None)
            for name, (count, total) in series.others
        ),
        days_left_out=int(days[-1] - days[0] + 1 - len(days)),
        outside=series.outside_names,
        notes=series.notes,
        job_lines=job_lines(series, settings),
        graph=None if graph is None else _summarize_graph(graph, series),
        stuck=tuple(one.sensor for one in health.sensors if one.stuck_steps),
        implausible=tuple(one.sensor for one in health.sensors if one.implausible_steps),
        gaps=health.gaps,
        by_sensor=health.sensors,
    )


def job_lines(series: Series, settings: DataSettings) -> str:
    """A `[data]` table of what was set and what was worked out, without the paths."""
    defaults = msgspec.structs.asdict(DataSettings())
    given = {key: value for key, value in msgspec.structs.asdict(settings).items() if value != defaults[key]}
    lines = ["[data]"]
    for key, value in (given | dict(series.mapping)).items():
        if key not in ("paths", "graph"):
            lone = value[0] if isinstance(value, tuple) and len(value) == 1 else value
            lines.append(f"{key} = {json.dumps(lone, ensure_ascii=False)}")  # these JSON values are TOML too
    return "\n".join(lines)


def _summarize_graph(graph: Floats, series: Series) -> GraphSummary:
    linked = (graph + graph.T) > 0
    unlinked = tuple(name for name, row in zip(series.sensors, linked, strict=True) if not row.any())
    return GraphSummary(int(linked.sum()) // 2, unlinked)
