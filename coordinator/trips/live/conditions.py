"""Keeps the newest speeds and trip updates. A source that fails is reported, and its last word ages out."""

import contextlib
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import msgspec
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.trips.gtfs.feed import Feed
from coordinator.trips.live import traffic
from coordinator.trips.live.realtime import FRESH_S, UpdateReader, Updates
from coordinator.trips.live.sources import fetch, is_address, name_of, read_headers
from coordinator.trips.settings import TripSettings
from coordinator.trips.streets.search import Speeds
from fleet_core.errors import InputError
from fleet_core.roads.network import Roads

FETCHERS = 8
MOST_MESSAGE_BYTES = 1 << 16
RETAINED_S = 1.0  # for a broker to hand over what it holds

log = logging.getLogger(__name__)


class Conditions:
    def __init__(self, settings: TripSettings, roads: Roads, feeds: Sequence[Feed], zone: ZoneInfo) -> None:
        self._settings, self._roads, self._zone = settings, roads, zone
        self._headers = read_headers(settings.headers)
        self._speeds = Speeds.unknown(len(roads.head))
        self._outlooks: dict[str, traffic.Outlook | None] = {}
        self._updates: dict[str, Updates | None] = {}
        self._seen: dict[str, bytes] = {}
        self._problems: dict[str, str | None] = {}
        self._lock, self._changed = threading.Lock(), False
        self._readers: dict[str, Callable[[str, bytes], None]] = {}
        wanted = settings.traffic
        if wanted.sensors:
            names, sensor, warnings = traffic.place_sensors(
                wanted.sensors, fetch(wanted.sensors), roads, wanted.reach_m
            )
            self._speeds, self._changed = self._speeds._replace(sensor=sensor), True
            self._outlooks = dict.fromkeys(names)
            for warning in warnings:
                log.warning("%s", warning)
        self._readers |= dict.fromkeys(wanted.forecasts, self._take_bulletin)
        if wanted.speeds:
            self._readers[wanted.speeds] = self._take_usual
        names = [Path(one).stem for one in settings.gtfs]
        for entry in settings.realtime:
            name, source = match.groups() if (match := re.match(r"([^/:=]+)=(.+)", entry)) else (None, entry)
            if name and name not in names:
                raise InputError(f"realtime names the feed {name!r}. The feeds are {', '.join(names)}")
            reader = UpdateReader(feeds, [i for i, one in enumerate(names) if name in (None, one)])
            self._readers[source], self._updates[source] = partial(self._take_updates, source, reader), None

    def speeds(self) -> Speeds:
        with self._lock:
            if self._changed:
                forecast, begins, step_s = traffic.forecast_arrays(list(self._outlooks.values()))
                self._speeds = self._speeds._replace(forecast=forecast, begins=begins, step_s=step_s)
                self._changed = False
            return self._speeds

    def updates(self, now: float, depart: float) -> tuple[Updates, ...]:
        return tuple(one for one in self._updates.values() if one and one.hold(now, depart))

    def lacks_updates(self, now: float, depart: float) -> bool:
        return len(self.updates(now, depart)) < len(self._updates)

    def refresh(self, strict: bool = False) -> None:
        """With `strict`, as at the start, a file that cannot be used is refused. A server may just be down."""

        def take(source: str) -> None:
            try:
                data = fetch(source, self._headers)
                if data != self._seen.get(source):
                    self._readers[source](name_of(source), data)
                    self._seen[source] = data
                self._report(source, None)
            except InputError as error:
                if strict and not is_address(source):
                    raise
                self._report(source, str(error))

        with ThreadPoolExecutor(FETCHERS) as pool:
            list(pool.map(take, self._readers))

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Reads every source once, and goes on reading until the block ends."""
        stopping = threading.Event()

        def poll() -> None:
            while not stopping.wait(self._settings.poll_s):
                try:
                    self.refresh()
                except Exception:
                    log.exception("live data could not be read; trying again")

        self.refresh(strict=True)
        with self._subscribed() if self._settings.traffic.mqtt.host else contextlib.nullcontext():
            if self._readers:
                threading.Thread(target=poll, name="trips-live", daemon=True).start()
            try:
                yield
            finally:
                stopping.set()

    def _report(self, source: str, problem: str | None) -> None:
        """Each problem once, for as long as it lasts."""
        if problem and problem != self._problems.get(source):
            log.warning("%s", problem)
        self._problems[source] = problem

    def _take_outlooks(self, outlooks: dict[str, traffic.Outlook | None]) -> None:
        with self._lock:
            self._outlooks |= {name: one for name, one in outlooks.items() if name in self._outlooks}
            self._changed = True

    def _take_bulletin(self, place: str, data: bytes) -> None:
        outlooks = traffic.read_bulletin(place, data, self._settings.traffic.unit, self._zone, time.time())
        if not outlooks.keys() & self._outlooks.keys():
            raise InputError(f"{place}: none of its sensors is in traffic.sensors. Check their names")
        self._take_outlooks(outlooks)

    def _take_usual(self, place: str, data: bytes) -> None:
        rows, usual = traffic.read_usual_speeds(place, data, self._roads)
        with self._lock:
            self._speeds = self._speeds._replace(usual_row=rows, usual=usual)

    def _take_updates(self, source: str, reader: UpdateReader, place: str, data: bytes) -> None:
        updates = self._updates[source] = reader.read(place, data, time.time())
        problem = None
        if updates.unmatched > len(updates.changes):
            problem = f"{place}: most updates match no trip, or two. Renew the GTFS, or write FEED=SOURCE"
        elif time.time() - updates.made > FRESH_S:
            problem = f"{place}: over {FRESH_S // 60} minutes old, so it is used only for departures at its own time"
        self._report(f"content of {source}", problem)

    @contextlib.contextmanager
    def _subscribed(self) -> Iterator[None]:
        broker, unit = self._settings.traffic.mqtt, self._settings.traffic.unit or ""
        place = f"the broker at {broker.host}:{broker.port}"
        client = Client(CallbackAPIVersion.VERSION2)

        def connected(_client: Client, _data: object, _flags: object, reason: Any, _more: object) -> None:
            self._report(
                place, f"{place} refuses ({reason}). Check traffic.mqtt" if reason.is_failure else None
            )
            client.subscribe(f"{broker.prefix}/forecast/+")

        def received(_client: Client, _data: object, message: MQTTMessage) -> None:
            if not message.payload:  # the agent has taken it back
                self._take_outlooks({unquote(message.topic.rpartition("/")[2]): None})
                return
            try:
                one = msgspec.json.decode(message.payload[:MOST_MESSAGE_BYTES], type=traffic.SensorForecast)
                self._take_outlooks({one.sensor: traffic.outlook(one, unit, self._zone, time.time())})
            except (ValueError, OverflowError, RecursionError):
                self._report(
                    place, f"{place} carries messages under {broker.prefix}/forecast that are not forecasts"
                )

        if broker.username:
            secret = (
                fetch(broker.password_file).decode("utf-8-sig", "replace") if broker.password_file else ""
            )
            client.username_pw_set(broker.username, secret.strip())
        try:
            if broker.ca_file:
                client.tls_set(broker.ca_file)
        except OSError as error:
            raise InputError(f"{broker.ca_file}: {error.strerror}. Check traffic.mqtt.ca_file") from None
        client.on_connect, client.on_message = connected, received
        client.on_connect_fail = lambda *_: self._report(
            place, f"{place} cannot be reached. Check traffic.mqtt"
        )
        client.reconnect_delay_set(1, 30)
        client.connect_async(broker.host or "", broker.port)
        client.loop_start()
        try:
            time.sleep(RETAINED_S)
            yield
        finally:
            client.disconnect()
            client.loop_stop()
