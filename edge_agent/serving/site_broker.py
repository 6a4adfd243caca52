"""The agent's client of a broker at the site: readings in; forecasts and alerts out, retained."""

import contextlib
import logging
import queue
import threading
import time
from typing import Any
from urllib.parse import quote

import msgspec
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from edge_agent.readings.pushed import Inlet
from edge_agent.readings.store import Store
from edge_agent.serving.forecaster import Forecaster
from edge_agent.serving.settings import MqttSettings, read_secret
from fleet_core.errors import InputError

GATHER_S = 1.0  # readings that come within this time share one write
GATHER_MESSAGES = 20  # Mosquitto sends no more than these without an acknowledgement
MOST_QUEUED = 256

log = logging.getLogger(__name__)


def topic_level(sensor: str) -> str:
    """Percent-encoded, so that a name cannot add a level or a wildcard."""
    return quote(sensor, safe="")


class SiteBroker:
    def __init__(
        self, settings: MqttSettings, client_id: str, store: Store, inlet: Inlet, forecaster: Forecaster
    ) -> None:
        self.problem: str | None = "not connected yet"
        self._settings, self._store, self._inlet, self._forecaster = settings, store, inlet, forecaster
        self._inbox: queue.Queue[MQTTMessage] = queue.Queue(MOST_QUEUED)
        self._published: dict[str, bytes] = {}
        self._publishing = threading.Lock()
        # The broker keeps the session, and with it whatever came or was not yet on disk while the agent was down.
        client = self._client = Client(
            CallbackAPIVersion.VERSION2, client_id, clean_session=False, manual_ack=True
        )
        if settings.username:
            secret = settings.password_file and read_secret(settings.password_file, "mqtt.password_file")
            client.username_pw_set(settings.username, secret)
        try:
            if settings.ca_file:
                client.tls_set(settings.ca_file)
        except OSError as error:
            raise InputError(f"{settings.ca_file}: {error.strerror}. Check mqtt.ca_file") from None
        client.reconnect_delay_set(1, 30)
        client.on_connect = self._connected
        client.on_connect_fail = lambda *_: self._note("cannot be reached. Check mqtt.host and mqtt.port")
        client.on_disconnect = lambda *_: None if self.problem else self._note("was lost")
        client.on_message = lambda _, __, message: self._inbox.put(
            message
        )  # blocks: the broker holds the rest
        forecaster.on_bulletin = self.publish

    def run(self, stopping: threading.Event) -> None:
        self._client.connect_async(self._settings.host or "", self._settings.port)
        self._client.loop_start()
        taken: list[MQTTMessage] = []
        write_at = 0.0
        while not stopping.is_set():
            try:
                message = self._inbox.get(timeout=0.25)
            except queue.Empty:
                pass
            else:
                write_at = write_at if taken else time.monotonic() + GATHER_S
                taken.append(message)
                self._take(message)
            if taken and (time.monotonic() >= write_at or sum(one.qos for one in taken) >= GATHER_MESSAGES):
                self._acknowledge(taken)
        self._acknowledge(taken)
        self.problem = "closed"
        self._client.disconnect()

    def publish(self) -> None:
        """Whatever has changed. While the broker is away nothing is queued: only the newest is worth having."""
        prefix, bulletin = self._settings.prefix, self._forecaster.bulletin
        messages: dict[str, object] = {
            f"{prefix}/forecast/{topic_level(one.sensor)}": one for one in bulletin.sensors
        }
        for sensor, alert in self._forecaster.alerts.states.items():
            messages[f"{prefix}/alert/{topic_level(sensor)}"] = alert
        with self._publishing:
            if self.problem:
                return
            payloads = {topic: msgspec.json.encode(message) for topic, message in messages.items()}
            for topic, payload in (dict.fromkeys(self._published, b"") | payloads).items():
                if payload != self._published.get(topic):  # an empty one takes a retained message back
                    self._client.publish(topic, payload, retain=True)
            self._published = payloads

    def _take(self, message: MQTTMessage) -> None:
        prefix = self._settings.prefix
        if not message.topic.startswith((f"{prefix}/forecast/", f"{prefix}/alert/")):
            with contextlib.suppress(InputError):  # past a limit, and counted
                self._inlet.take(bytes(message.payload), delayed=bool(message.retain or message.dup))

    def _acknowledge(self, taken: list[MQTTMessage]) -> None:
        """On a full disk too: the broker would otherwise hold back the readings that forecasts need."""
        self._store.flush()
        for message in taken:
            self._client.ack(message.mid, message.qos)
        taken.clear()

    def _connected(
        self, _client: Client, _userdata: None, _flags: object, reason: Any, _more: object
    ) -> None:
        if reason.is_failure:
            self._note(f"refuses the agent ({reason}). Check mqtt.username and mqtt.password_file")
            return
        self._client.subscribe(self._settings.filter, qos=1)
        with self._publishing:
            self.problem, self._published = None, {}
        self.publish()

    def _note(self, problem: str) -> None:
        problem = f"the broker at {self._settings.host}:{self._settings.port} {problem}"
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem = problem
