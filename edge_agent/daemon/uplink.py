"""The device's connection to the fleet's broker, and the renewal of its certificate."""

import threading
import time
from pathlib import Path

from edge_agent.daemon.live_device import LiveDevice
from edge_agent.enrolment import Credentials, keep_fresh
from edge_agent.scheduler.scheduler import Scheduler
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.transport.mqtt import Switchboard

RENEW_LOOK_S = 3 * 3600.0
LOCKED_OUT_S = 300.0  # between looks while the broker will not have it, as with a certificate that has lapsed
# A carrier bills TLS records, TCP and IP headers and their acknowledgements, which the station does not see.
WIRE_SHARE = 1.1
WIRE_BYTES_PER_TURN = 250
KEEPALIVE_BYTES = 210
HANDSHAKE_BYTES = 6000


class Uplink:
    def __init__(
        self,
        board: Switchboard,
        credentials: Credentials,
        state: Path,
        device: LiveDevice,
        scheduler: Scheduler,
    ) -> None:
        self._board, self._credentials, self._state = board, credentials, state
        self._device, self._scheduler = device, scheduler
        endpoint = Endpoint(credentials.identity, {COORDINATOR: credentials.coordinator_key}, device)
        self._station = board.attach(endpoint, credentials.broker)
        self._counted, self._billed_at, self._was_subscribed = 0, 0.0, False

    @property
    def condition(self) -> str:
        if not self._station.subscribed:
            return "the broker cannot be reached"
        return "connected" if self._device.connected_at is not None else "the coordinator does not answer"

    def run(self, stopping: threading.Event) -> None:
        with self._board:
            while not stopping.is_set():
                self._board.turn()
                self._scheduler.count(self._newly_billed(time.monotonic()))

    def _newly_billed(self, now: float) -> int:
        station = self._station
        new = station.bytes_sent + station.bytes_received - self._counted
        billed = HANDSHAKE_BYTES if station.subscribed and not self._was_subscribed else 0
        if new:
            billed += round(new * WIRE_SHARE) + WIRE_BYTES_PER_TURN
        elif station.subscribed and now - self._billed_at >= self._credentials.broker.keepalive_s:
            billed += KEEPALIVE_BYTES
        self._counted, self._was_subscribed = self._counted + new, station.subscribed
        self._billed_at = now if billed else self._billed_at
        return billed

    def renew(self, stopping: threading.Event) -> None:
        looked_at = -RENEW_LOOK_S + time.monotonic()
        while not stopping.is_set():
            if time.monotonic() - looked_at >= (RENEW_LOOK_S if self._station.subscribed else LOCKED_OUT_S):
                looked_at = time.monotonic()
                keep_fresh(self._state, self._credentials)
            stopping.wait(LOCKED_OUT_S)
