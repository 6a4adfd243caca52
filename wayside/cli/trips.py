"""`wayside trips`: plans a trip, or serves the planner."""

import logging
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleet_core.errors import InputError
from wayside.cli.options import Json, ManyValues, Overrides

if TYPE_CHECKING:
    from coordinator.trips.planner import Planner
    from coordinator.trips.records import Point
    from coordinator.trips.settings import TripSettings

app = typer.Typer(
    help="Plan trips on foot, by bicycle, by car and by public transport.", no_args_is_help=True
)

File = Annotated[Path | None, typer.Argument(metavar="[TRIPS.toml]", help="Settings. Flags override them.")]
Data = Annotated[Path | None, typer.Option(metavar="DIR", help="A folder with one map and any GTFS feeds.")]
Osm = Annotated[str | None, typer.Option(metavar="FILE", help="An OpenStreetMap extract: .osm.pbf or .osm.")]
Gtfs = Annotated[list[str] | None, typer.Option(metavar="FEED...", help="GTFS feeds: zip files or folders.")]
Realtime = Annotated[
    list[str] | None, typer.Option(metavar="SOURCE", help="GTFS-Realtime trip updates: a file or an address.")
]
NUMBER = r"([-+]?\d+(?:\.\d+)?)°?"
COORDINATES = re.compile(rf"\(?\s*{NUMBER}\s*[,; ]\s*{NUMBER}\s*\)?")


class TripsCommand(ManyValues):
    many = "--gtfs"


@app.command(cls=TripsCommand)
def plan(
    origin: Annotated[str, typer.Option("--from", metavar="PLACE", help="LAT,LON, or a name.")],
    destination: Annotated[str, typer.Option("--to", metavar="PLACE", help="LAT,LON, or a name.")],
    file: File = None,
    depart: Annotated[
        str | None,
        typer.Option("--depart", "--at", metavar="TIME", help="As in 2026-05-14T08:30. Default: now."),
    ] = None,
    mode: Annotated[
        list[str] | None, typer.Option(help="Only walk, bike, car or transit. May be repeated.")
    ] = None,
    data: Data = None,
    osm: Osm = None,
    gtfs: Gtfs = None,
    realtime: Realtime = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Show the ways to make one trip."""
    import msgspec

    from coordinator.trips.planner import open_planner
    from coordinator.trips.records import TRAVEL_MODES, PlanRequest
    from coordinator.trips.text import describe

    named = {word.strip().lower() for one in mode or TRAVEL_MODES for word in one.split(",")}
    if unknown := named - set(TRAVEL_MODES):
        raise InputError(f"--mode {min(unknown)}: choose from {', '.join(TRAVEL_MODES)}")
    with open_planner(_settings(file, data, osm, gtfs, realtime, overrides)) as planner:
        ends = _point(planner, "--from", origin), _point(planner, "--to", destination)
        answer = planner.plan(PlanRequest(*ends, depart, tuple(one for one in TRAVEL_MODES if one in named)))
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    else:
        print(describe(answer))


@app.command(cls=TripsCommand)
def serve(
    file: File = None,
    data: Data = None,
    osm: Osm = None,
    gtfs: Gtfs = None,
    realtime: Realtime = None,
    host: Annotated[str, typer.Option(help="Any but loopback needs a certificate.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any that is free.")] = 8791,
    certificate: Annotated[
        Path | None, typer.Option(metavar="PEM", help="Serve HTTPS with this chain.")
    ] = None,
    key: Annotated[Path | None, typer.Option(metavar="PEM", help="The certificate's key, if apart.")] = None,
    overrides: Overrides = None,
) -> None:
    """Answer requests for plans, places and the base map, until stopped."""
    from coordinator.trips.server import serve_trips

    serve_trips(_settings(file, data, osm, gtfs, realtime, overrides), host, port, certificate, key)


def _settings(
    file: Path | None,
    data: Path | None,
    osm: str | None,
    gtfs: list[str] | None,
    realtime: list[str] | None,
    overrides: list[str] | None,
) -> "TripSettings":
    from coordinator.trips.settings import TripSettings
    from fleet_core.settings import load_settings

    logging.basicConfig(format="wayside: %(message)s")
    logging.getLogger("coordinator.trips").setLevel(logging.INFO)
    if data:
        maps = [str(one) for pattern in ("*.pbf", "*.osm") for one in data.glob(pattern)]
        if len(maps) != 1 and not osm:
            raise InputError(f"{data}: holds {len(maps)} maps (.pbf or .osm), not one. Name it with --osm")
        osm, gtfs = osm or maps[0], gtfs or sorted(map(str, _feeds_in(data)))
    flags = {"osm": osm, "gtfs": gtfs or None, "realtime": realtime or None}
    return load_settings(TripSettings, file, overrides or (), flags)


def _feeds_in(folder: Path) -> list[Path]:
    """A feed that was unpacked beside its zip file counts once."""
    zips = list(folder.glob("*.[zZ][iI][pP]"))
    unpacked = [one.parent for depth in ("", "*/") for one in folder.glob(f"{depth}stop_times.txt")]
    return zips + [
        one for one in unpacked if not zips or one.name not in (folder.name, *(z.stem for z in zips))
    ]


def _point(planner: "Planner", flag: str, text: str) -> "Point":
    from coordinator.trips.records import Point

    if match := COORDINATES.fullmatch(text.strip().replace("\u2212", "-")):
        if abs(float(match[1])) > 90 or abs(float(match[2])) > 180:
            raise InputError(f"{flag} {text}: not a place on Earth. Give the latitude first, in degrees")
        return Point(float(match[1]), float(match[2]))
    if not (any(map(str.isalpha, text)) and (found := planner.places.search(text, 1))):
        raise InputError(f"{flag} {text}: no street, stop or place has that name. Try another, or LAT,LON")
    print(f"{flag} is the {found[0].kind} {found[0].name!r}", file=sys.stderr)
    return Point(found[0].lat, found[0].lon)
