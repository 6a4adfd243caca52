"""`wayside data inspect`: how data files are understood, and what is wrong with them."""

import contextlib
import dataclasses
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from edge_agent.intake.settings import DataSettings
from fleet_core.settings import MAX_FILE_BYTES, Settings, load_settings
from wayside.cli.options import Overrides

app = typer.Typer(help="Look at traffic data before training on it.", no_args_is_help=True)


@app.command()
def inspect(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="PATH...", help="Files or folders.")] = None,
    job: Annotated[Path | None, typer.Option(help="A job file, of which the [data] table is used.")] = None,
    graph: Annotated[Path | None, typer.Option(help="A matrix, an edge list or positions.")] = None,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every sensor's figures.")] = False,
    heatmap: Annotated[Path | None, typer.Option(help="Save a heat map as .png, .svg or .pdf.")] = None,
) -> None:
    """Show what was understood, the data's health, and the job file lines that read it."""
    settings = _load_data_table(job, overrides or [])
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


def _load_data_table(job: Path | None, overrides: Sequence[str]) -> DataSettings:
    """Accepts the job file's other keys unread, so that a device needs none of the job's other parts."""
    others: set[str] = set()
    with contextlib.suppress(OSError, ValueError, RecursionError):  # load_settings words these
        if job and job.stat().st_size <= MAX_FILE_BYTES:
            others = {key.lower() for key in tomllib.loads(job.read_text(encoding="utf-8-sig"))}
    # Data keys outside the table are a mistake worth naming.
    others -= {"data", *DataSettings.__struct_fields__}
    fields: list[Any] = [(key, Any, None) for key in others if key.isidentifier()]
    kind: Any = msgspec.defstruct("Job", [("data", DataSettings, DataSettings()), *fields], bases=(Settings,))
    settings: DataSettings = load_settings(kind, job, overrides).data
    return settings
