"""`coordinator.toml`: where the coordinator listens, what it refuses, and how much it keeps."""

import contextlib
import ipaddress
import re
from typing import Annotated, Literal

from msgspec import Meta

from fleet_core.identity.enrolment import Port
from fleet_core.settings import Settings

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"  # names go into topics, certificates and the broker's access list
NAME_RULE = "up to 63 letters, digits, dots, hyphens and underscores, beginning with a letter or digit"
LOOPBACK = "127.0.0.1"
_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]{0,62}(\.[A-Za-z0-9][A-Za-z0-9-]{0,62})*")

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Positive = Annotated[int, Meta(ge=1, le=10**9)]


class Limits(Settings, frozen=True):
    devices: Positive = 20_000
    running_jobs: Annotated[int, Meta(ge=1, le=32)] = 16
    message_mib: Annotated[int, Meta(ge=1, le=64)] = 16  # from a device
    device_frames_per_s: Positive = 400  # of up to 50 kB each
    api_calls_per_s: Positive = 100  # with a token
    public_calls_per_s: Positive = 20  # from one address, without one


class Keep(Settings, frozen=True):
    rounds: Positive = 5000  # of each job, and as many trials
    models: Positive = 100  # of each job; of older promoted models, the last of each day stays
    model_days: Positive = 366
    jobs: Positive = 200  # that have ended and are out of service
    audit_entries: Positive = 200_000


class CoordinatorSettings(Settings, frozen=True):
    format: Literal[1] = 1
    fleet: str = "wayside"
    host: str = "localhost"  # the name or address at which devices find this machine
    bind: str | None = None  # None: loopback if the host is, else every interface
    api_port: Port = 8443
    broker_port: Port = 8883
    certificate_days: Annotated[float, Meta(gt=0, le=3650)] = 90
    offline_after_s: Positive = 5400  # of silence: six missed heartbeats
    limits: Limits = Limits()
    keep: Keep = Keep()

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME, self.fleet):
            raise ValueError(f"fleet {self.fleet!r} is not a name. Use {NAME_RULE}")
        address = as_address(self.host)
        if (address and address.is_unspecified) or not (address or _HOST.fullmatch(self.host[:254])):
            raise ValueError(f"host {self.host!r} is no address to dial. Give one such as fleet.example.org")
        if self.bind is not None and not as_address(self.bind):
            raise ValueError(f"bind {self.bind!r} is not an IP address. Give one such as 0.0.0.0")
        if self.api_port == self.broker_port:
            raise ValueError("api_port and broker_port are the same. Change one")

    @property
    def listen_on(self) -> str:
        address = as_address(self.host)
        if self.bind:
            return self.bind
        if self.host == "localhost" or (address and address.is_loopback):
            return str(address or LOOPBACK)
        return "::" if address and address.version == 6 else "0.0.0.0"

    @property
    def local_host(self) -> str:
        """Where programs on this machine find the API and the broker."""
        return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(self.listen_on, self.listen_on)

    @property
    def api_url(self) -> str:
        return f"https://{f'[{self.host}]' if ':' in self.host else self.host}:{self.api_port}"


def as_address(text: str) -> Address | None:
    with contextlib.suppress(ValueError):
        return None if "%" in text else ipaddress.ip_address(text)
    return None
