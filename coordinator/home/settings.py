"""`coordinator.toml`: where the coordinator listens, what it refuses, and how much it keeps."""

import contextlib
import ipaddress
import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from coordinator.cluster.settings import HOST, LOOPBACK, NO_DOTS, Cluster
from coordinator.trips.settings import TripSettings
from fleet_core.identity.enrolment import Port
from fleet_core.settings import Settings

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"  # names go into topics, certificates and the broker's access list
NAME_RULE = "up to 63 letters, digits, dots, hyphens and underscores, beginning with a letter or digit"
_HOST = re.compile(HOST)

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


class Phones(Settings, frozen=True):
    """The travellers' app. It has a port of its own, as browsers do not know the fleet's authority."""

    PATH_KEYS: ClassVar[Mapping[str, str]] = dict.fromkeys(("app", "certificate", "key"), ".+")

    enrolment: Literal["off", "open", "code"] = "off"  # while it is off, nothing listens on the port
    port: Port = 8444
    app: str | None = None  # what `wayside phone build` wrote. None: in the fleet's folder
    certificate: str | None = None  # with its chain. None: the fleet's own, which is for trying out
    key: str | None = None  # None: in the certificate's file
    most: Positive = 5000  # enrolled at one time
    connections: Positive = 500  # to the broker at one time
    per_hour: Positive = 500  # new phones
    per_address_per_day: Positive = 20  # new phones without a code
    packets_per_s: Positive = 1000  # to the broker, from all phones together
    idle_days: Annotated[float, Meta(gt=0, le=3650)] = 60  # after which a silent phone loses its place

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise ValueError("phones.key is given without phones.certificate. Give both")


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
    cluster: Cluster = Cluster()
    phones: Phones = Phones()
    trips: TripSettings = field(default_factory=TripSettings)  # the planner behind the phone app

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME, self.fleet):
            raise ValueError(f"fleet {self.fleet!r} is not a name. Use {NAME_RULE}")
        if self.cluster.brokers and "." in self.fleet:
            raise ValueError(f"fleet {self.fleet!r} has a dot, and {NO_DOTS}. Choose a name without one")
        address = as_address(self.host)
        if (address and address.is_unspecified) or not (address or _HOST.fullmatch(self.host[:254])):
            raise ValueError(f"host {self.host!r} is no address to dial. Give one such as fleet.example.org")
        if self.bind is not None and not as_address(self.bind):
            raise ValueError(f"bind {self.bind!r} is not an IP address. Give one such as 0.0.0.0")
        if self.api_port == self.broker_port:
            raise ValueError("api_port and broker_port are the same. Change one")
        if self.phones.enrolment != "off" and self.phones.port in (self.api_port, self.broker_port):
            raise ValueError("phones.port is the same as api_port or broker_port. Change one")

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

    def brokers_for(self, name: str) -> list[tuple[str, int]]:
        """Where this machine finds the broker, in the order in which to try on behalf of `name`."""
        return self.cluster.nodes_for(name) or [(self.local_host, self.broker_port)]

    @property
    def api_url(self) -> str:
        return f"{self._origin}:{self.api_port}"

    @property
    def phones_url(self) -> str:
        return self._origin if self.phones.port == 443 else f"{self._origin}:{self.phones.port}"

    @property
    def _origin(self) -> str:
        return f"https://{f'[{self.host}]' if ':' in self.host else self.host}"


def as_address(text: str) -> Address | None:
    with contextlib.suppress(ValueError):
        return None if "%" in text else ipaddress.ip_address(text)
    return None
