"""`wayside flash`: prepares Raspberry Pi cards that join the fleet on their first boot."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fleet_core.errors import InputError
from wayside.cli.options import FLEET, FleetFolder

Bundle = Annotated[
    Path | None, typer.Option(metavar="FILE", help="From `wayside bundle`.  [default: built, and cached]")
]
Settings = Annotated[Path | None, typer.Option(metavar="AGENT.toml", help="The agent's settings.")]
Policy = Annotated[Path | None, typer.Option(metavar="POLICY.toml", help="The owner's policy.")]


def flash(
    profile: Annotated[str, typer.Option(help="A board profile's name or file.")],
    image: Annotated[
        Path | None, typer.Argument(metavar="[IMAGE]", help="Raspberry Pi OS (64-bit), as .img or .img.xz.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The board's name in the fleet.")] = None,
    listing: Annotated[
        Path | None,
        typer.Option("--csv", metavar="FILE", help="Many boards: name, tags, district, lat, lon."),
    ] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="NAME", help="Begin the list here.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="The new image; with --csv, a folder for them.")
    ] = None,
    device: Annotated[
        Path | None, typer.Option(metavar="DISK", help="Erase this card and write it. Asks first.")
    ] = None,
    boot: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A written card's mounted boot partition. No IMAGE.")
    ] = None,
    settings: Settings = None,
    policy: Policy = None,
    add: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Copy to the boot partition, as userconf.txt. May be repeated."),
    ] = None,
    bundle: Bundle = None,
    release: Annotated[str | None, typer.Option(help="bookworm or trixie.  [default: as found]")] = None,
    valid_days: Annotated[float, typer.Option(metavar="DAYS", help="Until which a board can enrol.")] = 30,
    fleet: FleetFolder = FLEET,
) -> None:
    """Put the agent and a one-time token on a Raspberry Pi OS image or card. The input is never changed."""
    from coordinator.api.client import Client
    from firmware_profiles import load_profile
    from firmware_profiles.flash.plan import Order, read_added
    from firmware_profiles.flash.system import Release
    from wayside.operating.boards import choose_boards, read_site, refusing_os_errors, site_warning
    from wayside.operating.flashing import Flashing

    if [out, device, boot].count(None) != 2 or (image is None) == (boot is None):
        raise InputError("give IMAGE with --out PATH, IMAGE with --device DISK, or --boot DIR alone")
    if release not in (None, *Release):
        raise InputError(f"unknown release {release!r}. Choose {' or '.join(Release)}")
    board, boards = load_profile(profile), choose_boards(name, listing, start, valid_days)
    with refusing_os_errors(out or device or boot):
        client = Client(fleet)
        site = read_site(client.home, settings, policy)
        order = Order(board, site, bundle, Release(release) if release else None, read_added(add or ()))
        flashing = Flashing(client, order, boards, valid_days, print, _ask)
        if image and out:
            flashing.to_files(image, [out / f"{one.name}.img" for one in boards] if listing else [out])
        elif image and device:
            flashing.to_cards(image, device)
        elif boot:
            flashing.to_boot_partitions(boot)
    print(f"Each holds a token that works once, within {valid_days:g} days. Keep them private until then.")
    if warning := site_warning(site):
        print(warning, file=sys.stderr)


def _ask(question: str) -> str:
    try:
        return input(f"{question}: ").strip()
    except EOFError:
        raise InputError("no answer came, so nothing more was written. Run this in a terminal") from None
