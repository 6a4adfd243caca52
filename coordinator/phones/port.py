"""Opens the phones' port beside a running coordinator, if the operator has asked for it."""

import contextlib
import ssl
from collections.abc import Callable, Iterator

import structlog

from coordinator.api.server import serving
from coordinator.broker.process import listen
from coordinator.home import folder
from coordinator.phones.roll import Roll
from coordinator.phones.web import phones_app
from coordinator.service.core import Service
from coordinator.service.desk import Desk
from fleet_core.errors import InputError

log = structlog.get_logger()


@contextlib.contextmanager
def serving_phones(service: Service, desk: Desk) -> Iterator[Callable[[], None]]:
    """Yields the upkeep, for the service's thread to call every few minutes."""
    home, settings, roll = service.home, service.settings, Roll(service)
    if settings.phones.enrolment == "off":
        yield roll.lapse
        return
    _check_ready(home)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _take_up_certificate(home, tls)

    def upkeep() -> None:
        roll.lapse()
        try:
            _take_up_certificate(home, tls)
        except InputError as error:
            log.warning("phones keep the certificate that was read before", error=str(error))

    from coordinator.trips.web import trips_app  # its libraries are an extra of their own

    with (
        listen(settings.listen_on, settings.phones.port, "phones.port") as listener,
        trips_app(settings.trips) as trips,
        serving(
            phones_app(service, desk, roll, home.phone_app, trips), listener, tls, settings.phones.connections
        ),
    ):
        log.info("serving phones", url=settings.phones_url, enrolment=settings.phones.enrolment)
        yield upkeep


def _check_ready(home: folder.Home) -> None:
    if not (home.phone_app / "index.html").is_file():
        raise InputError(
            f"{home.phone_app}: the phone app is not there. Run `wayside phone build`, or set phones.app"
        )
    if home.settings.trips.osm is None:
        raise InputError(
            f"{home / folder.SETTINGS}: the phone app needs a city. Set trips.osm to its OpenStreetMap extract"
        )


def _take_up_certificate(home: folder.Home, tls: ssl.SSLContext) -> None:
    phones = home.settings.phones
    certificate = phones.certificate or home / folder.SERVER
    try:
        # On a spare context first: a pair that is half renewed would spoil the one in use.
        for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), tls):
            context.load_cert_chain(certificate, phones.key, password="")
    except OSError as error:
        problem = "they are no matching pair" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(
            f"{certificate}: cannot use this certificate and its key: {problem}. Set phones.certificate and "
            "phones.key to PEM files without a passphrase"
        ) from None
