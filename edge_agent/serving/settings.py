"""The agent's `[forecast]`, `[alerts]`, `[http]` and `[mqtt]` tables."""

import ipaddress
from pathlib import Path
from typing import Annotated, ClassVar

from msgspec import Meta

from fleet_core.errors import InputError
from fleet_core.settings import Settings

DEFAULT_PORT = 8790


class ForecastSettings(Settings, frozen=True):
    PATH_KEYS: ClassVar = {"model": ".+"}

    coverage: Annotated[float, Meta(ge=0.5, le=0.99)] = 0.8  # of the truth, by the intervals
    model: str | None = None  # an artifact's folder, served until the fleet has promoted a model
    adapt_hours: Annotated[float, Meta(gt=0)] = 6.0  # of new readings, after which it personalizes again


class AlertSettings(Settings, frozen=True):
    """With neither `below` nor `above`, speeds are judged against each road's free flow, and others not at all."""

    free_flow_share: Annotated[float, Meta(ge=0, lt=1)] = 0.6
    below: Annotated[float, Meta(gt=0)] | None = None  # in the readings' unit
    above: Annotated[float, Meta(gt=0)] | None = None

    def __post_init__(self) -> None:
        if self.below and self.above:
            raise ValueError("set alerts.below or alerts.above, not both")


class HttpSettings(Settings, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65_535)] = DEFAULT_PORT  # 0 takes any that is free
    token_file: str | None = None  # holds the bearer token that every request must carry

    def __post_init__(self) -> None:
        try:
            address = ipaddress.ip_address(self.host)
        except ValueError:
            raise ValueError(f"http.host is {self.host!r}. Give an address, such as 127.0.0.1") from None
        if not address.is_loopback and not self.token_file:
            raise ValueError(
                f"anyone who reaches {self.host} could send readings. Set http.token_file as well"
            )


class MqttSettings(Settings, frozen=True):
    """A broker at the site, not the fleet's."""

    host: Annotated[str, Meta(min_length=1, max_length=253)] | None = None  # None: no local MQTT
    port: Annotated[int, Meta(ge=1, le=65_535)] = 1883
    prefix: str = "wayside"  # of the topics that it publishes
    readings: str | None = None  # the filter that it subscribes to; by default PREFIX/readings/#
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None  # turns TLS on

    def __post_init__(self) -> None:
        if not self.prefix or not self.prefix.isprintable() or set(self.prefix) & set("+#"):
            raise ValueError(f"mqtt.prefix is {self.prefix!r}. Give a topic without + or #")
        *levels, last = self.filter.split("/")
        plain = [level for level in (*levels, "" if last == "#" else last) if level != "+"]
        if not self.filter.isprintable() or set("".join(plain)) & set("+#"):
            raise ValueError(f"mqtt.readings is {self.readings!r}. Give a topic filter, such as site/+/speed")

    @property
    def filter(self) -> str:
        return self.readings or f"{self.prefix}/readings/#"


def read_secret(path: str, setting: str) -> str:
    try:
        secret = Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not text"
        raise InputError(f"{path}: {cause}. Check {setting}") from None
    if not secret or not secret.isprintable():
        raise InputError(f"{path}: must hold one line, the secret itself. Check {setting}")
    return secret
