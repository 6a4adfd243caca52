"""`wayside forecast` and `wayside predict`: questions to the agent on this device."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

State = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="The agent's folder. Default: $WAYSIDE_STATE, or one under ~/.local/state."
    ),
]
Url = Annotated[str | None, typer.Option(help="The agent's address, if its folder is not yours to read.")]
TokenFile = Annotated[Path | None, typer.Option(help="The agent's http.token_file, if it has one.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with everything.")]


def forecast(
    sensor: Annotated[list[str] | None, typer.Option(help="Only this sensor. May be repeated.")] = None,
    state: State = None,
    url: Url = None,
    token_file: TokenFile = None,
    as_json: AsJson = False,
) -> None:
    """Show this device's forecasts, intervals and congestion alerts."""
    from urllib.parse import urlencode

    import msgspec

    from edge_agent.serving.bulletin import Bulletin, tabulate

    query = urlencode({"fresh": "", "sensor": sensor or []}, doseq=True, errors="replace")
    body = ask_agent(f"/forecast?{query}", state, url, token_file)
    if as_json:
        sys.stdout.buffer.write(body)
    else:
        show(tabulate(msgspec.json.decode(body, type=Bulletin)))


def predict(
    question: Annotated[
        str, typer.Argument(help="JSON, as the task's page describes; - reads it from standard input.")
    ] = "{}",
    state: State = None,
    url: Url = None,
    token_file: TokenFile = None,
) -> None:
    """Ask this device's model for a prediction, in a task on people's records."""
    body = sys.stdin.buffer.read() if question == "-" else os.fsencode(question)
    sys.stdout.buffer.write(ask_agent("/predict", state, url, token_file, body))


def state_folder(state: Path | None) -> Path:
    from edge_agent.daemon.settings import default_state

    return state or default_state()


def ask_agent(
    path: str, state: Path | None, url: str | None, token_file: Path | None, question: bytes | None = None
) -> bytes:
    from edge_agent.daemon.client import address_of, ask
    from edge_agent.serving.settings import read_secret

    token = read_secret(str(token_file), "--token-file") if token_file else None
    return ask(url or address_of(state), path, token, question)


def show(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # sensors' names may not fit the terminal
    print(text)
