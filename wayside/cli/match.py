"""`wayside match`: from operators' traces to routes, as GeoJSON."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.options import Overrides

PROBLEMS_SHOWN = 10


def match(
    traces: Annotated[
        list[Path],
        typer.Argument(metavar="TRACES...", help="For each operator, its folder or its file of traces."),
    ],
    roads: Annotated[
        Path, typer.Option(metavar="FILE", help="An OpenStreetMap extract, or a list of edges.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The GeoJSON file to write.")],
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A trained matcher. Without one, the HMM matches.")
    ] = None,
    towers: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The towers of each file of traces, in order.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Match cellular or GPS traces to roads."""
    from edge_agent.tasks.map_matching.serving import check_out, write_geojson
    from wayside.matching import match_files

    check_out(out)
    routes = match_files(traces, roads, model=model, towers=towers or (), overrides=overrides or ())
    trips = [feature["properties"] for feature in routes["features"]]
    failed = [trip for trip in trips if "problem" in trip]
    for note in routes["notes"]:
        print(note, file=sys.stderr)
    for trip in failed[:PROBLEMS_SHOWN]:
        print(
            f"Trip {trip['trip']} of {trip['subscriber']!r} is not matched: {trip['problem']}",
            file=sys.stderr,
        )
    print(write_geojson(routes, out))
