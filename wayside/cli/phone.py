"""`wayside phone`: build the travellers' app, and make codes that let phones help train."""

from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.options import FLEET, FleetFolder

app = typer.Typer(help="Build the travellers' web app, or make codes for it.", no_args_is_help=True)


@app.command()
def build(
    title: Annotated[str, typer.Option(help="The app's name, on its pages and the home screen.")] = "Wayside",
    out: Annotated[Path | None, typer.Option(help="Write it here, and not into the fleet's folder.")] = None,
    fleet: FleetFolder = FLEET,
) -> None:
    """Write the app as static files, for the coordinator to serve. Needs Node.js 20 and npm."""
    from coordinator.home.folder import Home
    from edge_agent.phone.build import build_app

    out = out or Home.open(fleet).phone_app
    print(f"Wrote {out}. The SHA-256 of its files is {build_app(out, title)}.")


@app.command()
def check() -> None:
    """Check the types and the formatting of the app's sources."""
    from edge_agent.phone.build import check_sources

    check_sources()


@app.command()
def codes(
    count: Annotated[int, typer.Argument(min=1, max=1_000_000, help="One for each person.")],
    fleet: FleetFolder = FLEET,
) -> None:
    """Print codes as CSV, each with its link. A code gives one phone at a time a place in training."""
    from coordinator.home.folder import Home
    from coordinator.phones.codes import new_code, read_code
    from coordinator.phones.names import phone_name

    home = Home.open(fleet)
    print("code,link,device")
    for _ in range(count):
        code = new_code(home)
        print(f"{code},{home.settings.phones_url}/#code={code},{phone_name(read_code(home, code) or b'')}")
