"""Serves the planner alone, without a fleet."""

import ipaddress
import signal
import socket
import ssl
import threading
from pathlib import Path

from coordinator.api.server import serving
from coordinator.trips.settings import TripSettings
from coordinator.trips.web import trips_app
from fleet_core.errors import InputError


def serve_trips(
    settings: TripSettings, host: str, port: int, certificate: Path | None, key: Path | None
) -> None:
    """Returns on SIGINT or SIGTERM."""
    if key and not certificate:
        raise InputError("--key was given without --certificate, so nothing would be encrypted. Give both")
    tls = _tls(certificate, key) if certificate else None
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
        if not address.is_loopback and not tls:
            raise InputError(
                f"on {host}, people's trips would cross the network in the clear. Give --certificate"
            )
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        listener = socket.create_server((str(address), port), family=family)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot listen on {host} port {port} ({error}). Give another --host or --port"
        ) from None
    stopping = threading.Event()
    with listener, trips_app(settings) as app, serving(app, listener, tls):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        place = f"{f'[{address}]' if address.version == 6 else address}:{listener.getsockname()[1]}"
        print(f"Planning trips at {'https' if tls else 'http'}://{place}", flush=True)
        stopping.wait()


def _tls(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(
            f"{certificate}{f' or {key}' if key else ''}: {error.strerror}. "
            "Give a PEM chain, and with --key its key, which must have no password"
        ) from None
    return context
