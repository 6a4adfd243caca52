"""`wayside deploy`: installs the agent on a running unit over SSH, and enrols it."""

import shlex
import sys
from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from fleet_core.errors import InputError
from wayside.cli.flash import Bundle, Policy, Settings
from wayside.cli.options import FLEET, FleetFolder


def deploy(
    host: Annotated[
        str, typer.Argument(metavar="[USER@]HOST", help="Its key must be among your known hosts.")
    ],
    name: Annotated[
        str | None, typer.Option(help="The unit's name in the fleet.  [default: the one it has]")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(help="A profile's name or file.  [default: as found]")
    ] = None,
    settings: Settings = None,
    policy: Policy = None,
    bundle: Bundle = None,
    port: Annotated[int | None, typer.Option(metavar="PORT", help="Of its SSH server.")] = None,
    identity: Annotated[Path | None, typer.Option(metavar="FILE", help="Your private SSH key.")] = None,
    ssh_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of ~/.ssh/config.")
    ] = None,
    root: Annotated[
        str, typer.Option(metavar="DIR", help="Install under this folder there, with no sudo and no service.")
    ] = "/",
    fleet: FleetFolder = FLEET,
) -> None:
    """Install the agent on a running unit. Run again, it reinstalls and keeps identity, readings and ledger."""
    from coordinator.api.client import Client
    from firmware_profiles import load_profile
    from firmware_profiles.bundle.kit import SYSTEM, Kit, choose_bundle
    from firmware_profiles.deploy.ssh import Ssh
    from firmware_profiles.deploy.unit import Unit
    from wayside.operating import boards

    unit, client = Unit(Ssh(host, port, identity, ssh_config), PurePosixPath(root)), Client(fleet)
    with boards.refusing_os_errors(host):
        site, enrolled = boards.read_site(client.home, settings, policy), boards.enrolled_names(client)
        facts, board = unit.examine(site.authority, load_profile(profile) if profile else None)
        if not (name := name or facts.name):
            raise InputError(f"{host}: not enrolled yet. Give it a name with --name")
        if (keeps_identity := facts.name in enrolled) and facts.name != name:
            raise InputError(
                f"{host}: enrolled as {facts.name}. To rename it, first `wayside fleet revoke {facts.name}`"
            )
        newcomers = [] if keeps_identity else boards.choose_boards(name, None, None, 1)
        boards.check_new(client, newcomers)
        kit = Kit(choose_bundle(board, facts.python, bundle), board, site, unit.root)
        print(
            f"Installing on {host} ({board.name}, Python {facts.python}). This can take minutes.", flush=True
        )
        unit.install(kit, name, client.invite(newcomers)[0].token if newcomers else None)
    if unit.root == SYSTEM:
        print(f"{name} is enrolled, and its service is starting. See: wayside fleet status {name}")
    else:
        print(f"{name} is enrolled. To start it, run there: {shlex.join(unit.launch_command())}")
    if warning := boards.site_warning(site):
        print(warning, file=sys.stderr)
