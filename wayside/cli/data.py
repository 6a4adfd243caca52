"""`wayside data inspect`: how data files are understood, and what is wrong with them."""

import contextlib
import dataclasses
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import typer

from edge_agent.intake.settings import DataSettings
from fleet_core.errors import InputError
from fleet_core.settings import MAX_FILE_BYTES, Settings, load_settings, peek
from wayside.cli.options import Overrides

S = TypeVar("S", bound=Settings)

app = typer.Typer(help="Look at data before training on it.", no_args_is_help=True)


@app.command()
def inspect(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH...", help="Files or folders.")] = None,
    job: Annotated[Path | None, typer.Option(help="A job file, of which the [data] table is used.")] = None,
    graph: Annotated[Path | None, typer.Option(help="A matrix, an edge list or positions.")] = None,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every sensor's figures.")] = False,
    heatmap: Annotated[Path | None, typer.Option(help="Save a heat map as .png, .svg or .pdf.")] = None,
    task: Annotated[
        str | None, typer.Option(help="Read the files as this task does, if they do not tell.")
    ] = None,
) -> None:
    """Show what was understood of traffic readings, check-ins or GPS traces, and what is wrong with them."""
    from wayside.inspection.kinds import BY_TASK, kind_of

    paths, overrides = paths or [], overrides or []
    if task and task.lower() not in BY_TASK:
        raise InputError(f"--task {task} cannot be inspected. Choose {', '.join(BY_TASK)}")
    task = (task or peek("task", job, [], {}) or "").lower()
    named = BY_TASK.get(task)
    kind = named or ("traffic" if graph else kind_of(paths))
    if kind == "traffic":
        _inspect_traffic(paths, _load_data_table(DataSettings, job, overrides), graph, as_json, heatmap)
        return
    if graph or heatmap:
        raise InputError(
            f"--graph and --heatmap are for traffic readings, and these are {kind}. Leave them out"
        )
    from edge_agent.intake.checkins import CheckinData
    from edge_agent.intake.traces.settings import TraceData
    from edge_agent.tasks.catalog import find_task
    from wayside.inspection.people import describe_people, inspect_checkins, inspect_traces

    # A task may have keys of its own in the job file.
    table = find_task(task).settings if named else TraceData if kind == "traces" else CheckinData
    data: Any = _load_data_table(table, job, overrides)
    data = msgspec.structs.replace(data, paths=tuple(map(str, paths)) or data.paths)
    found = inspect_traces(data) if kind == "traces" else inspect_checkins(data)
    print(json.dumps(found.as_json(), indent=2) if as_json else describe_people(found))


def _inspect_traffic(
    paths: list[Path], settings: DataSettings, graph: Path | None, as_json: bool, heatmap: Path | None
) -> None:
    if graph:
        settings = msgspec.structs.replace(settings, graph=str(graph))
    from edge_agent.intake.graph import read_graph
    from edge_agent.intake.reader import read_series
    from edge_agent.intake.readings import SeveralValuesError
    from wayside.inspection.health import check_health
    from wayside.inspection.heatmap import as_text, save_picture
    from wayside.inspection.summary import summarize
    from wayside.inspection.text import describe

    paths = paths or [Path(path) for path in settings.paths]
    try:
        series = read_series(paths, settings, survey=settings.value is None)
    except SeveralValuesError as doubt:
        series = read_series(paths, msgspec.structs.replace(settings, value=doubt.likeliest), survey=True)
        note = f"{doubt.likeliest!r} is shown, but training needs data.value. {doubt}."
        series = dataclasses.replace(series, notes=(note, *series.notes))
    weights = read_graph(Path(settings.graph), series.sensors, settings) if settings.graph else None
    health = check_health(series)
    summary = summarize(series, health, weights, settings)
    if heatmap:
        save_picture(series, health.suspect, heatmap)
    if as_json:
        print(json.dumps(dataclasses.asdict(summary), indent=2))
    else:
        print(describe(summary, as_text(series, health.suspect)))


def _load_data_table(table: type[S], job: Path | None, overrides: Sequence[str]) -> S:
    """Accepts the job file's other keys unread, so that a device needs none of the job's other parts."""
    others: set[str] = set()
    with contextlib.suppress(OSError, ValueError, RecursionError):  # load_settings words these
        if job and job.stat().st_size <= MAX_FILE_BYTES:
            others = {key.lower() for key in tomllib.loads(job.read_text(encoding="utf-8-sig"))}
    # Data keys outside the table are a mistake worth naming.
    others -= {"data", *table.__struct_fields__}
    fields: list[Any] = [(key, Any, None) for key in others if key.isidentifier()]
    kind: Any = msgspec.defstruct("Job", [("data", table, table()), *fields], bases=(Settings,))
    settings: S = load_settings(kind, job, overrides).data
    return settings
