"""Searches, sorts and pages the fleet's devices, as the page's address asks."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Literal, Self
from urllib.parse import urlencode

import msgspec
from msgspec import Meta

from coordinator.api.records import DeviceState, DeviceView
from fleet_core.errors import InputError

PAGE_DEVICES = 50
MOST_REASONS = 8
STATES: tuple[DeviceState, ...] = (
    "quarantined",
    "offline",
    "paused",
    "invited",
    "training",
    "idle",
    "revoked",
)
"""Those that most need a look come first."""

Order = Literal["state", "name", "trust", "budget", "temperature", "heard"]
Words = Annotated[str, Meta(max_length=1000)]
_NUMBER = re.compile(r"\b\d+([.,]\d+)*")


class Query(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    q: Words = ""
    state: DeviceState | None = None
    district: Words = ""
    tag: Words = ""
    why: Words = ""  # a kind of reason
    job: int | None = None  # judge devices by this job alone
    area: Words = ""  # south,west,north,east in degrees
    order: Order = "state"
    page: Annotated[int, Meta(ge=1)] = 1

    @classmethod
    def parse(cls, given: Mapping[str, str]) -> Self:
        try:
            return msgspec.convert({key: text for key, text in given.items() if text}, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"this address has a bad filter: {error}") from None

    def __post_init__(self) -> None:
        if len(self.edges) not in (0, 4) or not all(map(math.isfinite, self.edges)):
            raise ValueError("an area is south,west,north,east in degrees")

    @cached_property
    def edges(self) -> list[float]:
        return [float(edge) for edge in self.area.split(",")] if self.area else []

    @property
    def narrowed(self) -> bool:
        return msgspec.structs.replace(self, order="state", page=1) != Query()

    def link(self, **changes: object) -> str:
        """The address of this query with some changes, on its first page unless one is given."""
        changed = msgspec.structs.replace(self, **{"page": 1, **changes})
        return "?" + urlencode(msgspec.to_builtins(changed))

    def frames(self, device: DeviceView) -> bool:
        """Whether it lies in the part of the world that is asked for."""
        if self.district and device.district != self.district:
            return False
        if not self.edges:
            return True
        if device.lat is None or device.lon is None:
            return False
        south, west, north, east = self.edges
        between = west <= device.lon <= east if west <= east else not east < device.lon < west
        return between and south <= device.lat <= north

    def picks(self, device: DeviceView) -> bool:
        if (self.state and device.state != self.state) or (self.tag and self.tag not in device.tags):
            return False
        if self.why and kind_of(device.why_not or "") != self.why:
            return False
        if not self.q:
            return True
        profile = device.resources.profile if device.resources else None
        told = (device.name, device.state, device.district, device.why_not, profile, *device.tags)
        text = " ".join(filter(None, told)).casefold()
        return all(word in text for word in self.q.casefold().split())


@dataclass(frozen=True)
class Reason:
    kind: str
    words: str
    devices: int


@dataclass(frozen=True)
class Listing:
    framed: list[DeviceView]  # what the map spans
    found: list[DeviceView]
    rows: list[DeviceView]
    page: int
    pages: int
    states: Counter[DeviceState]  # of the whole fleet, as are the choices below
    districts: list[str]
    tags: list[str]


def list_devices(fleet: Collection[DeviceView], query: Query) -> Listing:
    """`fleet` is in order of name, which settles ties."""
    judged = fleet if query.job is None else in_job(fleet, query.job)
    framed = [device for device in judged if query.frames(device)]
    found = sorted(filter(query.picks, framed), key=_ORDERS[query.order])
    pages = max(math.ceil(len(found) / PAGE_DEVICES), 1)
    page = min(query.page, pages)
    return Listing(
        framed=framed,
        found=found,
        rows=found[(page - 1) * PAGE_DEVICES : page * PAGE_DEVICES],
        page=page,
        pages=pages,
        states=Counter(device.state for device in fleet),
        districts=sorted(filter(None, {device.district for device in fleet} | {query.district})),
        tags=sorted(filter(None, {tag for device in fleet for tag in device.tags} | {query.tag})),
    )


def in_job(fleet: Collection[DeviceView], job_id: int) -> list[DeviceView]:
    """Each device with its reason and trust in one job, in place of those over all its jobs."""
    return [
        msgspec.structs.replace(device, why_not=part.why_not, trust=part.trust)
        for device in fleet
        for part in device.jobs
        if part.job_id == job_id
    ]


def count_reasons(devices: Collection[DeviceView]) -> list[Reason]:
    """The commonest first. Where all of a kind have the same words, their numbers are kept."""
    kinds = defaultdict(list)
    for device in devices:
        if device.why_not:
            kinds[kind_of(device.why_not)].append(device.why_not)
    reasons = [
        Reason(kind, told[0] if len(set(told)) == 1 else kind, len(told)) for kind, told in kinds.items()
    ]
    return sorted(reasons, key=lambda reason: (-reason.devices, reason.kind))


@lru_cache(maxsize=4096)
def kind_of(reason: str) -> str:
    """Reasons that differ only in their numbers are of one kind."""
    return _NUMBER.sub("\N{HORIZONTAL ELLIPSIS}", re.sub(r"\d+ \w+ ago$", "0 ago", reason))


def budget_used(device: DeviceView) -> float:
    """The larger share: of its privacy budget, or of the month's data."""
    if (budget := device.budget) is None:
        return 0.0
    pairs = (budget.epsilon_spent, budget.epsilon_budget), (budget.month_bytes, budget.month_budget_bytes)
    return max(_or(used / limit, 0.0) if used and limit else 0.0 for used, limit in pairs)


def _or(value: float | None, unknown: float) -> float:
    return unknown if value is None or math.isnan(value) else value


_ORDERS: dict[Order, Callable[[DeviceView], float]] = {
    # Idle and training rank alike, or rows would change places in every round.
    "state": lambda device: STATES.index("idle" if device.state == "training" else device.state),
    "name": lambda _: 0,
    "trust": lambda device: _or(device.trust, math.inf),
    "budget": lambda device: -budget_used(device),
    "temperature": lambda device: (
        -_or(device.resources.temperature_c if device.resources else None, -math.inf)
    ),
    "heard": lambda device: _or(device.heard_at, 0.0),
}
