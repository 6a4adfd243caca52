"""`coordinator run`: the service, the broker's connection and the API, until a signal ends them."""

import contextlib
import resource
import signal
import ssl
import threading
import time
from collections.abc import Callable
from functools import partial

import structlog

from coordinator.api.app import build_app
from coordinator.api.server import serving
from coordinator.broker.process import Mosquitto, find_mosquitto, listen
from coordinator.cluster.access import access_route
from coordinator.home import folder
from coordinator.home.authority import DAY_S
from coordinator.home.moving import alone_in
from coordinator.phones.port import serving_phones
from coordinator.service.core import Service
from coordinator.service.desk import Desk
from coordinator.service.logs import log_as_json
from coordinator.store.database import StoreUnwritable
from fleet_core.heap import collect_rarely
from fleet_core.identity.https import trusting
from fleet_core.identity.keys import COORDINATOR
from fleet_core.kernels.warm import warm_up
from fleet_core.transport.mqtt import Broker, Switchboard

WATCH_S = 1.0
UPKEEP_S = 600.0

log = structlog.get_logger()


def run_coordinator(home: folder.Home, start_broker: bool) -> None:
    """With `start_broker`, it starts Mosquitto whenever none is running with the fleet's configuration."""
    settings, broker, stop = home.settings, Mosquitto(home), threading.Event()
    start_broker = start_broker and not settings.cluster.brokers
    if start_broker:
        find_mosquitto()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    _allow_many_files()
    with contextlib.ExitStack() as stack:
        stack.enter_context(alone_in(home))
        listener = stack.enter_context(listen(settings.listen_on, settings.api_port, "api_port"))
        log_as_json()
        service = _open_when_writable(home, stop)
        if service is None:
            return
        stack.enter_context(service.store)
        stack.callback(service.tidy)
        service.renew_files()
        client_tls, server_tls = (
            trusting(service.registry.anchor.authority),
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        )

        def take_up_files() -> None:
            client_tls.load_cert_chain(home / folder.CLIENT)
            server_tls.load_cert_chain(home / folder.SERVER)
            broker.reload()

        take_up_files()
        service.on_new_files = take_up_files
        if not settings.cluster.brokers:
            service.on_revoked = partial(broker.evict, authority=service.authority)
        stack.callback(broker.stop)
        if start_broker:
            broker.start()
        warm_up()
        board = stack.enter_context(Switchboard())
        nodes = settings.brokers_for(COORDINATOR)
        station = board.attach(service.door, Broker(*nodes[0], client_tls, 30, nodes))
        service.door.reachable = lambda: station.subscribed
        desk = Desk(service, board.wake)
        tend_phones = stack.enter_context(serving_phones(service, desk))
        app = build_app(home, desk)
        if settings.cluster.brokers:  # answered off the desk, as a dictionary may be read from any thread
            secret = service.authority.secret_for("broker")
            app.routes.append(access_route(settings.fleet, secret, service.door.knows))
        stack.enter_context(serving(app, listener, server_tls))
        log.info("running", fleet=settings.fleet, api=settings.api_url, broker_port=settings.broker_port)
        collect_rarely()
        _loop(service, board, desk, broker, start_broker, tend_phones, stop)
        log.info("stopping")


def _loop(
    service: Service,
    board: Switchboard,
    desk: Desk,
    broker: Mosquitto,
    start_broker: bool,
    tend_phones: Callable[[], None],
    stop: threading.Event,
) -> None:
    upkeep_s = min(UPKEEP_S, service.settings.certificate_days * DAY_S / 12)
    watch_at = upkeep_at = 0.0
    was_connected = False
    while not stop.is_set():
        board.turn()
        desk.attend()
        now, connected = time.monotonic(), service.door.reachable()
        if now >= watch_at:
            watch_at = now + WATCH_S
            if start_broker and not connected:
                broker.keep_running()
            if service.files_fault:
                service.renew_files()
        if connected != was_connected:
            was_connected = connected
            log.info("broker connected" if connected else "broker lost")
            service.broker_in_hand = not connected or broker.reload()  # it may have read older files
        if now >= upkeep_at:
            upkeep_at = now + upkeep_s
            service.renew_files()
            service.tidy()
            tend_phones()


def _open_when_writable(home: folder.Home, stop: threading.Event) -> Service | None:
    complained = False
    while not stop.is_set():
        try:
            return Service(home)
        except StoreUnwritable as error:
            if not complained:
                log.error("waiting: the store cannot be opened", error=str(error))
            complained = True
            time.sleep(WATCH_S)
    return None


def _allow_many_files() -> None:
    """The usual 1,024 would be the most devices that a broker started from here could hold."""
    with contextlib.suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))
