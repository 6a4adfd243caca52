"""The entry point: gathers the subcommands, and turns refusals into one line and exit status 2."""

import io
import sys

import typer

from fleet_core.errors import InputError
from wayside.cli import agent, coordinator, data, fleet, job, phone, traces, trips, update, vertical
from wayside.cli.bundle import bundle
from wayside.cli.deploy import deploy
from wayside.cli.export import export
from wayside.cli.flash import flash
from wayside.cli.forecast import forecast, predict
from wayside.cli.match import match
from wayside.cli.protect import protect
from wayside.cli.simulate import SimulateCommand, demo, simulate
from wayside.cli.transfer import transfer
from wayside.cli.tune import tune

EXTRAS = {"demo": "simulate", "simulate": "simulate", "export": "export", "job": "export", "data": "data"}
EXTRAS |= {
    "agent": "agent",
    "forecast": "agent",
    "predict": "agent",
    "coordinator": "coordinator",
    "fleet": "coordinator",
}
EXTRAS |= {"protect": "traces", "bundle": "flash", "flash": "flash", "deploy": "flash", "update": "flash"}
EXTRAS |= {"transfer": "simulate", "tune": "tune", "trips": "trips", "phone": "coordinator", "match": "roads"}
EXTRAS |= {"vertical": "vertical", "traces": "roads"}

app = typer.Typer(
    help="Train mobility models on the devices that hold the data.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command(cls=SimulateCommand)(simulate)
app.command(cls=SimulateCommand)(tune)
app.command(cls=SimulateCommand)(transfer)
app.command()(export)
app.command()(forecast)
app.command()(predict)
app.command()(protect)
app.command()(match)
app.command()(bundle)
app.command()(flash)
app.command()(deploy)
app.add_typer(fleet.app, name="fleet")
app.add_typer(coordinator.app, name="coordinator")
app.add_typer(job.app, name="job")
app.add_typer(update.app, name="update")
app.add_typer(agent.app, name="agent")
app.add_typer(data.app, name="data")
app.add_typer(traces.app, name="traces")
app.add_typer(trips.app, name="trips")
app.add_typer(phone.app, name="phone")
app.add_typer(vertical.app, name="vertical")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names from users' files may not fit the terminal
    try:
        app()
    except InputError as error:
        print(f"wayside: {error}", file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:
        extra = EXTRAS.get(sys.argv[1])
        if extra is None:
            raise
        print(
            f"wayside: {error.name} is missing. Install the {extra} extra: pip install '.[{extra}]'",
            file=sys.stderr,
        )
        sys.exit(2)
