"""`wayside fleet`: found a fleet, and look after its devices."""

import contextlib
import csv
import os
import sys
from pathlib import Path
from typing import Annotated, TextIO

import typer

from fleet_core.errors import InputError
from wayside.cli.options import FLEET, FleetFolder, Json, Overrides

app = typer.Typer(help="Found a fleet, and look after its devices.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]
Tags = Annotated[list[str] | None, typer.Option("--tag", help="Jobs are aimed by tag. May be repeated.")]
District = Annotated[str | None, typer.Option(help="Error is compared across districts.")]
Degrees = Annotated[float | None, typer.Option(metavar="DEGREES", help="For the map.")]


@app.command()
def init(
    fleet: FleetFolder = FLEET,
    host: Annotated[
        str | None, typer.Option(help="Where devices find this machine.  [default: localhost, for a trial]")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The fleet's name.  [default: wayside]")] = None,
    api_port: Annotated[int | None, typer.Option(metavar="PORT", help="[default: 8443]")] = None,
    broker_port: Annotated[int | None, typer.Option(metavar="PORT", help="[default: 8883]")] = None,
    overrides: Overrides = None,
) -> None:
    """Make the fleet's authority, keys, tokens, store and Mosquitto configuration."""
    from coordinator.home.founding import found_fleet
    from coordinator.home.settings import CoordinatorSettings
    from fleet_core.settings import load_settings

    flags = {"host": host, "fleet": name, "api_port": api_port, "broker_port": broker_port}
    settings = found_fleet(fleet, load_settings(CoordinatorSettings, None, overrides or (), flags)).settings
    print(f"Founded fleet {settings.fleet} in {fleet}. The folder holds its keys: keep it private.")
    if host is None and settings.host == "localhost":
        print("Only this machine can join. For real devices, give --host.")
    elif settings.cluster.brokers:
        print(f"Devices must reach {settings.host} on port {settings.api_port}, and the RabbitMQ nodes.")
    else:
        print(f"Devices must reach {settings.host} on ports {settings.api_port} and {settings.broker_port}.")
    if settings.cluster.brokers:
        print(f"Start each RabbitMQ node with its folder under {fleet / 'rabbitmq'}.")
    print(f"Next: wayside coordinator run{'' if fleet == FLEET else f' --fleet {fleet}'}")


@app.command()
def enroll(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    listing: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Columns: name, tags, district, lat, lon.")
    ] = None,
    tags: Tags = None,
    district: District = None,
    lat: Degrees = None,
    lon: Degrees = None,
    valid_days: Annotated[float, typer.Option(metavar="DAYS", help="How long a token can be used.")] = 7,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write name,token to this new file.")
    ] = None,
    fleet: FleetFolder = FLEET,
) -> None:
    """Make a one-time token for each device. On the device, run `wayside agent enroll TOKEN`."""
    from coordinator.api.client import Client
    from coordinator.api.requests import Invite, Newcomer
    from wayside.operating.device_list import read_device_list

    if bool(names) == bool(listing) or (listing and (tags or district or lat is not None or lon is not None)):
        raise InputError("give either names with their options, or --csv FILE alone")
    try:
        named = (
            Newcomer(name=one, tags=tuple(tags or ()), district=district, lat=lat, lon=lon)
            for one in names or ()
        )
        invite = Invite(devices=tuple(read_device_list(listing) if listing else named), valid_days=valid_days)
    except ValueError as error:
        raise InputError(str(error)) from None
    client = Client(fleet)
    with _private_file(out) if out else contextlib.nullcontext(sys.stdout) as file:
        try:
            invitations = client.invite(invite.devices, invite.valid_days)
        except InputError:
            if out:
                out.unlink()
            raise
        if out or listing or len(invitations) > 1:
            rows = [("name", "token"), *((one.name, one.token) for one in invitations)]
            csv.writer(file, lineterminator="\n").writerows(rows)
        else:
            print(invitations[0].token)
    print(f"Each token works once, within {valid_days:g} days: wayside agent enroll TOKEN", file=sys.stderr)


@app.command("set")
def set_(
    name: Name,
    tags: Tags = None,
    no_tags: Annotated[bool, typer.Option("--no-tags", help="Remove all its tags.")] = False,
    district: District = None,
    lat: Degrees = None,
    lon: Degrees = None,
    fleet: FleetFolder = FLEET,
) -> None:
    """Replace a device's tags, district or position. What is not given stays."""
    from coordinator.api.client import Client
    from coordinator.api.requests import Placement
    from wayside.operating.status import device_text

    client = Client(fleet)
    held = client.device(name)
    try:
        placement = Placement(
            tags=tuple(tags or (() if no_tags else held.tags)),
            district=held.district if district is None else district or None,
            lat=held.lat if lat is None else lat,
            lon=held.lon if lon is None else lon,
        )
    except ValueError as error:
        raise InputError(str(error)) from None
    print(device_text(client.place(name, placement)))


@app.command()
def revoke(name: Name, fleet: FleetFolder = FLEET) -> None:
    """Shut a device out at once. Its name can be enrolled again, with a new key."""
    from coordinator.api.client import Client

    print(f"Revoked {Client(fleet).revoke(name).name}.")


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    json: Json = False,
    fleet: FleetFolder = FLEET,
) -> None:
    """Show the devices, or one in full, and why any is not taking part."""
    from coordinator.api.client import Client
    from wayside.operating.status import as_json, device_text, fleet_text

    client = Client(fleet)
    if name:
        print((as_json if json else device_text)(client.device(name)))
    else:
        summary, devices = client.fleet(), client.devices()
        print(as_json({"fleet": summary, "devices": devices}) if json else fleet_text(summary, devices))


@app.command()
def audit(
    last: Annotated[int, typer.Option(metavar="N", min=1, max=20_000, help="How many entries.")] = 50,
    json: Json = False,
    fleet: FleetFolder = FLEET,
) -> None:
    """Show who did what, and when."""
    from coordinator.api.client import Client
    from wayside.operating.status import as_json, audit_text

    print((as_json if json else audit_text)(Client(fleet).audit(last)))


def _private_file(path: Path) -> TextIO:
    try:
        return open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the name of a new file") from None
