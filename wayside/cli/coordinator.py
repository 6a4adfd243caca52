"""`wayside coordinator`: run it, back it up, restore it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.options import FLEET, FleetFolder

app = typer.Typer(help="Run the coordinator, back it up, or restore it.", no_args_is_help=True)

Backup = Annotated[Path, typer.Argument(metavar="FILE")]


@app.command()
def run(
    fleet: FleetFolder = FLEET,
    start_broker: Annotated[
        bool, typer.Option(help="Start Mosquitto whenever none is running with the fleet's configuration.")
    ] = True,
) -> None:
    """Serve the fleet until interrupted. Logs go to standard error, as JSON lines."""
    from coordinator.home.folder import Home

    home = Home.open(fleet)
    from coordinator.service.daemon import run_coordinator

    run_coordinator(home, start_broker)


@app.command()
def worker(
    state: Annotated[Path, typer.Option(metavar="DIR", help="Where it keeps its key. One for each worker.")],
    token: Annotated[
        str | None,
        typer.Option(
            envvar="WAYSIDE_TOKEN", help="From `wayside fleet enroll NAME --tag sum-worker`. Needed once."
        ),
    ] = None,
) -> None:
    """Open large sums for the coordinator, from this machine or another, until interrupted."""
    from wayside.operating.worker import run_worker

    run_worker(state, token)


@app.command()
def backup(file: Backup, fleet: FleetFolder = FLEET) -> None:
    """Write the store, settings and keys to one file. The coordinator may be running."""
    from coordinator.home.backup import back_up
    from coordinator.home.folder import Home

    back_up(Home.open(fleet), file)
    print(f"Wrote {file} ({file.stat().st_size / 1e6:.1f} MB). It holds the fleet's keys: keep it private.")


@app.command()
def restore(file: Backup, fleet: FleetFolder = FLEET) -> None:
    """Make a fleet's folder from a backup. The folder must be new or empty."""
    from coordinator.home import backup

    print(f"Restored fleet {backup.restore(file, fleet).settings.fleet} to {fleet}.")
    print("Revoke again any device that was revoked since the backup, and enrol again any that joined since.")


@app.command()
def move_store(
    url: Annotated[
        str, typer.Argument(help="postgresql://USER@HOST/DATABASE; - reads it from standard input.")
    ],
    fleet: FleetFolder = FLEET,
) -> None:
    """Move the store to an empty PostgreSQL database. Stop the coordinator first."""
    from coordinator.home import moving
    from coordinator.home.folder import Home

    moving.move_store(Home.open(fleet), sys.stdin.readline().strip() if url == "-" else url)
    print("The store is now in PostgreSQL. Start the coordinator again.")


@app.command()
def check(fleet: FleetFolder = FLEET) -> None:
    """Exit with 0 if the coordinator is running, with its broker and room on its disk."""
    from coordinator.api.client import Client

    health = Client(fleet).fleet().health
    print("\n".join(health.problems) or "ok")
    raise typer.Exit(0 if health.ok else 1)
