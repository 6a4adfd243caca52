"""`wayside agent`: enrols this device, runs it, and shows how it is doing."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.forecast import AsJson, State, TokenFile, Url, ask_agent, show, state_folder
from wayside.cli.options import Overrides

app = typer.Typer(help="Run this device as part of a fleet.", no_args_is_help=True)


@app.command()
def enroll(
    token: Annotated[
        str, typer.Argument(help="From `wayside fleet enroll`; - reads it from standard input.")
    ],
    state: State = None,
) -> None:
    """Join a fleet with a one-time token. The private key is made here and never leaves."""
    from edge_agent.enrolment import enrol

    folder = state_folder(state)
    identity = enrol(sys.stdin.readline().strip() if token == "-" else token, folder).identity
    print(f"Enrolled as {identity.name} in fleet {identity.fleet}. The key is in {folder}.")


@app.command()
def run(
    file: Annotated[
        Path | None, typer.Argument(metavar="[AGENT.toml]", help="Default: agent.toml in the state folder.")
    ] = None,
    state: State = None,
    task: Annotated[str | None, typer.Option(help="What its records are for.  [default: traffic]")] = None,
    data: Annotated[
        list[Path] | None, typer.Option(help="A file or folder to watch. May be repeated.")
    ] = None,
    profile: Annotated[str | None, typer.Option(help="A board profile's name or file.")] = None,
    policy: Annotated[Path | None, typer.Option(help="The owner's policy file.")] = None,
    overrides: Overrides = None,
) -> None:
    """Take records, serve predictions, and train with the fleet, until stopped."""
    os.environ.setdefault(
        "OPENBLAS_NUM_THREADS", "1"
    )  # its idle threads spin, and nothing here gains by them
    from edge_agent.daemon.settings import SETTINGS_FILE, load_agent_settings

    folder = state_folder(state)
    if file is None and os.path.exists(folder / SETTINGS_FILE):  # noqa: PTH110 - Path.exists may raise
        file = folder / SETTINGS_FILE
    paths = [str(path) for path in data] if data else None
    flags = {"task": task, "data.paths": paths, "profile": profile, "policy": policy}
    settings = load_agent_settings(file, overrides or [], flags)

    from edge_agent.daemon.start import run_agent
    from firmware_profiles import load_profile

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if not run_agent(folder, settings, load_profile(settings.profile)):
        raise typer.Exit(1)


@app.command()
def status(
    state: State = None, url: Url = None, token_file: TokenFile = None, as_json: AsJson = False
) -> None:
    """Show the running agent's readings, model, scores, jobs and problems."""
    body = ask_agent("/status", state, url, token_file)
    if as_json:
        sys.stdout.buffer.write(body)
        return
    import msgspec

    from edge_agent.daemon.report import Report, describe

    show(describe(msgspec.json.decode(body, type=Report)))
