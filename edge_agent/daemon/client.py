"""Finds the agent that runs on this device, and asks it a question."""

import http.client
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from edge_agent.daemon.settings import ADDRESS_FILE, default_state
from edge_agent.serving.settings import DEFAULT_PORT
from fleet_core.errors import InputError

TIMEOUT_S = 30.0


class _Answer(msgspec.Struct):
    format: int = 0
    error: str = ""


def address_of(state: Path | None) -> str:
    """With no folder given and none found, the default port: the agent may be another user's service."""
    try:
        url = ((state or default_state()) / ADDRESS_FILE).read_text(errors="replace").strip()
    except OSError:
        url = ""
    if state and not url:
        raise InputError(
            f"{state}: no agent is running here. Start it with `wayside agent run`, or give --url"
        )
    return url or f"http://127.0.0.1:{DEFAULT_PORT}"


def ask(url: str, path: str, token: str | None, question: bytes | None = None) -> bytes:
    """Never through a proxy. Raises InputError with the agent's own words if it refuses."""
    try:
        place = urlsplit(url if "//" in url else f"http://{url}")
        if place.scheme != "http" or not place.hostname:
            raise ValueError
        with closing(http.client.HTTPConnection(place.hostname, place.port, timeout=TIMEOUT_S)) as connection:
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            connection.request("GET" if question is None else "POST", path, question, headers)
            response = connection.getresponse()
            body = response.read()
        answer = msgspec.json.decode(body, type=_Answer)
    except OSError as error:
        raise InputError(f"{url}: no agent answers ({error}). Start it with `wayside agent run`") from None
    except (ValueError, http.client.HTTPException):
        answer = _Answer()
    if answer.error or answer.format != 1:
        raise InputError(answer.error or f"{url}: not an agent of this release. Give one as http://HOST:PORT")
    return body
