"""Readings that are sent to the agent as JSON, over HTTP or MQTT, and the limits on their size and rate."""

import re
import threading
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from edge_agent.intake.settings import DataSettings
from edge_agent.readings.records import Parcel, Receipt, wall_seconds
from edge_agent.readings.store import Store
from fleet_core.errors import InputError

MAX_BODY_BYTES = 1 << 20
MAX_READINGS = 10_000  # in one body
BURST_S = 250  # of the rate may be spent at once, which loads four weeks of 60 sensors
_MILLISECONDS_FROM = 1e11  # as seconds this is the year 5138, and as milliseconds 1973
_NOT_A_NUMBER = re.compile(rb'("value"\s*:\s*)(?:NaN|-?Infinity)')
_SHAPE = 'Send {"sensor": "A1", "time": "2026-03-01T08:05:00", "value": 61.5}, or a list of those'


class TooMuch(InputError):
    """A body past the limit on size. Nothing of it was taken."""


class TooFast(InputError):
    """Readings are coming faster than the limit. Nothing of this body was taken."""


class Pushed(msgspec.Struct):
    sensor: str | int
    value: float | None  # null says that there is no reading
    time: float | str | None = None


class Untimed(Pushed, forbid_unknown_fields=True):
    """Its time may be under another name, and it must not then be taken for a reading of now."""


class Inlet:
    def __init__(self, store: Store, data: DataSettings, max_per_s: int) -> None:
        self._store, self._data, self._rate = store, data, max_per_s
        self._zone = ZoneInfo(data.timezone) if data.timezone else None
        self._decoder = msgspec.json.Decoder(Pushed, strict=False)
        self._untimed = msgspec.json.Decoder(Untimed, strict=False)
        self._codes = {code.lower() for code in data.missing}
        self._allowance, self._allowed_at = float(BURST_S * max_per_s), time.monotonic()
        self._lock = threading.Lock()

    def take(self, body: bytes, delayed: bool = False) -> Receipt:
        """One reading, a list of them, or one on each line. A bad one does not keep the others out.

        A reading without a time is taken to be of now, unless the body is known to be `delayed`.
        """
        try:
            return self._take(body, delayed)
        except (TooMuch, TooFast) as error:
            self._store.count(Receipt(set_aside={"past_limit": 1}, problems=[str(error)]))
            raise

    def _take(self, body: bytes, delayed: bool) -> Receipt:
        if len(body) > MAX_BODY_BYTES:
            raise TooMuch("the body is over 1 MiB. Send fewer readings at a time")
        self._spend(0)
        items = _split(body)
        if len(items) > MAX_READINGS:
            raise TooMuch(f"the body has over {MAX_READINGS:,} readings. Send fewer at a time")
        self._spend(max(len(items), 1))
        receipt, names, rows = Receipt(), dict[str, int](), []
        if not items:
            receipt.refuse("malformed", f"the body holds no readings. {_SHAPE}")
        for number, item in enumerate(items, 1):
            try:
                reading = self._decoder.decode(item)
                if reading.time is None:
                    self._untimed.decode(item)
            except (ValueError, RecursionError) as error:
                receipt.refuse("malformed", f"reading {number}: {str(error)[:120]}. {_SHAPE}")
                continue
            if reading.value is None or f"{reading.value:g}" in self._codes:
                continue
            if delayed and reading.time is None:
                receipt.refuse(
                    "bad_time", f"reading {number} was held by the broker and has no time. Give it one"
                )
                continue
            try:
                time_s = self._time_of(reading.time)
            except (ValueError, OverflowError, OSError):
                problem = f"reading {number}: {str(reading.time)[:40]!r} is not an ISO 8601 or Unix time"
                receipt.refuse("bad_time", problem)
                continue
            rows.append((names.setdefault(str(reading.sensor).strip(), len(names)), time_s, reading.value))
        columns, times, values = np.array(rows, np.float64).reshape(-1, 3).T
        with np.errstate(over="ignore"):
            parcel = Parcel(
                tuple(names), columns.astype(np.int64), times.astype(np.int64), values.astype("f4")
            )
        return self._store.add(parcel, receipt)

    def _time_of(self, given: float | str | None) -> int:
        """The beginning of the reading's slot."""
        if given is None:
            seconds = self._store.clock()
        elif isinstance(given, str) and not given.replace(".", "", 1).isdecimal():
            moment = datetime.fromisoformat(given.strip().upper())
            if self._data.clock == "utc" and not moment.tzinfo:
                moment = moment.replace(tzinfo=UTC)
            seconds = wall_seconds(moment, self._zone)
        else:
            unix = float(given) / (1000 if float(given) > _MILLISECONDS_FROM else 1)
            seconds = wall_seconds(datetime.fromtimestamp(unix, UTC), self._zone)
        slot_s = self._store.slot_s
        slack_s = slot_s // 10  # a stamp a little to the wrong side of a slot's edge is meant to be on it
        if self._data.stamps == "end":
            return (seconds - slack_s - 1) // slot_s * slot_s
        return (seconds + slack_s) // slot_s * slot_s

    def _spend(self, readings: int) -> None:
        with self._lock:
            now = time.monotonic()
            earned = (now - self._allowed_at) * self._rate
            self._allowance, self._allowed_at = min(self._allowance + earned, BURST_S * self._rate), now
            if self._allowance < 1:
                raise TooFast(
                    f"over {self._rate:,} readings a second. Slow down, or raise readings.max_per_s"
                )
            self._allowance -= readings


def _split(body: bytes) -> list[msgspec.Raw] | list[bytes]:
    body = body.removeprefix(b"\xef\xbb\xbf")
    # Python writes NaN and Infinity, which are not JSON. One of them must not spoil a whole list.
    body = _NOT_A_NUMBER.sub(rb'\1"nan"', body)
    try:
        if body.lstrip().startswith(b"["):
            return msgspec.json.decode(body, type=list[msgspec.Raw])
        return [msgspec.json.decode(body, type=msgspec.Raw)]
    except (ValueError, RecursionError):
        return [line for line in body.splitlines() if line.strip()]
