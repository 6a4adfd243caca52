"""`coordinator worker`: a worker's connection and the renewal of its certificate, until a signal ends them."""

import signal
import threading
from dataclasses import replace
from pathlib import Path

import structlog

from coordinator.cluster.dispatch import WORKERS
from coordinator.cluster.worker import WorkerEndpoint
from coordinator.service.logs import log_as_json
from edge_agent.enrolment import Credentials, enrol, keep_fresh, load_credentials
from edge_agent.enrolment.credentials import CREDENTIALS_FILE
from fleet_core.errors import InputError
from fleet_core.kernels.warm import warm_up
from fleet_core.transport.mqtt import Switchboard

KEEPALIVE_S = 30
RENEW_LOOK_S = 300.0

log = structlog.get_logger()


def run_worker(state: Path, token: str | None) -> None:
    log_as_json()
    held, stop = _credentials(state, token), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    warm_up()
    threading.Thread(target=_renew, args=[state, held, stop], daemon=True).start()
    endpoint, name = WorkerEndpoint(held.identity, held.coordinator_key), held.identity.name
    worker, was_connected, errands = endpoint.worker, False, 0
    with Switchboard() as board:
        station = board.attach(endpoint, replace(held.broker, keepalive_s=KEEPALIVE_S))
        while not stop.is_set():
            board.turn()
            if worker.offered_jobs:
                raise InputError(
                    f"the coordinator takes {name} for a device. Run `wayside fleet set {name} --tag {WORKERS}`"
                )
            if station.subscribed != was_connected:
                was_connected = station.subscribed
                log.info("broker connected" if was_connected else "broker lost", worker=name)
            if worker.errands != errands:
                errands = worker.errands
                log.info("settled", errands=errands, masks=worker.masks)


def _credentials(state: Path, token: str | None) -> Credentials:
    """A token works once, but may stay in the command that a supervisor repeats."""
    enrolled = (state / CREDENTIALS_FILE).exists()
    if token:
        try:
            return enrol(token, state)
        except InputError as error:
            if not enrolled:
                raise
            log.info("keeping the earlier enrolment", reason=str(error))
    elif not enrolled:
        raise InputError(
            f"{state}: no worker is enrolled here. Give --token, from `wayside fleet enroll NAME --tag {WORKERS}`"
        )
    return load_credentials(state)


def _renew(state: Path, held: Credentials, stop: threading.Event) -> None:
    while not stop.is_set():
        keep_fresh(state, held)
        stop.wait(RENEW_LOOK_S)
