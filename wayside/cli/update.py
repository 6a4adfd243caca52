"""`wayside update`: signs releases of the agent, and rolls them out a share of the fleet at a time."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from fleet_core.errors import InputError
from wayside.cli.options import FLEET, FleetFolder, Json

app = typer.Typer(help="Sign releases of the agent, and roll them out.", no_args_is_help=True)

KEYS = Path("release-keys")
CANARY_PERCENT = 10.0
Keys = Annotated[
    Path,
    typer.Option("--keys", metavar="DIR", envvar="WAYSIDE_RELEASE_KEYS", help="The release keys' folder."),
]
Version = Annotated[str | None, typer.Argument(metavar="[VERSION]", help="Default: the newest.")]
Share = Annotated[float | None, typer.Option(metavar="PERCENT", help="Of the devices, rounded up.")]
Devices = Annotated[
    list[str] | None, typer.Option("--device", metavar="NAME", help="Offer it to this one. May be repeated.")
]


@app.command()
def init(keys: Keys = KEYS, fleet: FleetFolder = FLEET) -> None:
    """Make the release keys. Do it on your own machine, before flashing boards."""
    from wayside.operating.updates import found_keys

    found_keys(fleet, keys)
    print(f"The keys are in {keys}. Back the folder up, and keep it off the coordinator's host.")
    print(f"Move {keys / 'root.key'} offline: only `wayside update rotate` needs it.")
    print("Boards that are flashed or deployed from now on take releases signed with them.")


@app.command()
def publish(
    bundles: Annotated[list[Path], typer.Argument(metavar="BUNDLE...", help="One for each platform.")],
    share: Share = None,
    devices: Devices = None,
    keys: Keys = KEYS,
    fleet: FleetFolder = FLEET,
) -> None:
    """Sign a release and offer it to canaries: a tenth of the devices, unless you say which."""
    from wayside.operating.updates import Change

    with Change.open(fleet, keys) as change:
        outcome = change.publish(bundles, _percent(share, devices, CANARY_PERCENT), devices or ())
    print(outcome)


@app.command()
def status(as_json: Json = False, fleet: FleetFolder = FLEET) -> None:
    """Show each release's progress, and what each device runs."""
    from coordinator.api.client import Client
    from wayside.operating import status, updates

    view = updates.overview(Client(fleet))
    print(status.as_json(view) if as_json else updates.overview_text(view))


@app.command()
def widen(
    version: Version = None,
    share: Share = None,
    devices: Devices = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it has failed, or not yet passed.")] = False,
    keys: Keys = KEYS,
    fleet: FleetFolder = FLEET,
) -> None:
    """Offer a release to more devices: to all, unless you say which."""
    from wayside.operating.updates import Change

    with Change.open(fleet, keys) as change:
        outcome = change.widen(version, _percent(share, devices, 100), devices or (), force)
    print(outcome)


@app.command()
def withdraw(
    version: Annotated[str, typer.Argument(metavar="VERSION")], keys: Keys = KEYS, fleet: FleetFolder = FLEET
) -> None:
    """Stop offering a release, for good. Devices that run it go back to the one before."""
    from firmware_profiles.release import rollout
    from wayside.operating.updates import Change

    with Change.open(fleet, keys) as change:
        index = change.keyring.index
        change.keyring.sign(rollout.withdraw(index, rollout.find(index, version)))
    print(f"{version} is withdrawn. Devices that run it go back at their next check.")


@app.command()
def retry(version: Version = None, keys: Keys = KEYS, fleet: FleetFolder = FLEET) -> None:
    """Let the devices on which a release failed try it once more."""
    from firmware_profiles.release import rollout
    from wayside.operating.updates import Change

    with Change.open(fleet, keys) as change:
        release = rollout.retry(rollout.find(change.keyring.index, version))
        change.keyring.sign(rollout.put(change.keyring.index, release))
    print(f"Devices on which {release.version} failed try it again at their next check.")


@app.command()
def rotate(
    root_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: root.key in --keys.")
    ] = None,
    keys: Keys = KEYS,
    fleet: FleetFolder = FLEET,
) -> None:
    """Replace a release key that is lost or stolen. No board needs a visit."""
    from firmware_profiles.release.keyring import ROOT_KEY
    from wayside.operating.updates import Change

    with Change.open(fleet, keys) as change:
        change.keyring.rotate(root_key or keys / ROOT_KEY)
    print("The release key is replaced. Devices stop trusting the old one at their next check.")


@app.command()
def sync(keys: Keys = KEYS, fleet: FleetFolder = FLEET) -> None:
    """Send the coordinator whatever it lacks, as after a restore or an upload that broke off."""
    from wayside.operating.updates import Change

    with Change.open(fleet, keys):
        pass
    print("The coordinator holds all that has been signed.")


@app.command(hidden=True)
def check(
    root: Annotated[Path, typer.Option()],
    state: Annotated[Path, typer.Option()],
    settings: Annotated[Path, typer.Option()],
) -> None:
    """Look for a release once. Only a board's launcher runs this; to make it do so now, send it SIGHUP."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from edge_agent.updater.check import check as look
    from firmware_profiles import load_profile

    logging.basicConfig(level=logging.INFO, format="updater: %(message)s")
    try:
        done = look(root, state, settings, load_profile)
    except OSError as error:
        raise InputError(f"{error.filename or root}: {error.strerror}. Let the service write there") from None
    raise typer.Exit(0 if done else os.EX_TEMPFAIL)


def _percent(share: float | None, devices: list[str] | None, default: float) -> float:
    return share if share is not None else 0 if devices else default
