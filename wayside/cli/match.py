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
    import json

    from fleet_core.errors import InputError
    from fleet_core.storage import write_durably
    from wayside.matching import match_files

    if out.is_dir() or not out.parent.is_dir() or out.suffix.lower() not in (".geojson", ".json"):
        raise InputError(f"{out}: give --out a name that ends in .geojson, in a folder that exists")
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
    if len(failed) == len(trips):
        raise InputError("no trip could be matched. Check that the traces move, and lie on this map")
    try:
        write_durably(out, json.dumps(routes, ensure_ascii=False).encode())
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Choose another place") from None
    print(f"Matched {len(trips) - len(failed):,} of {len(trips):,} trips, and wrote {out}.")
