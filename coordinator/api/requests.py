"""What the API accepts. Each record checks itself, so the command line refuses in the same words."""

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from coordinator.home.settings import NAME, NAME_RULE
from fleet_core.identity.keys import COORDINATOR
from fleet_core.job.spec import Job
from fleet_core.protocol.messages import MAX_REASON, Serial
from fleet_core.settings import Settings

MAX_TAGS = 32
MAX_LABEL = 64


class Placement(Settings, frozen=True):
    tags: tuple[str, ...] = ()
    district: str | None = None
    lat: float | None = None
    lon: float | None = None

    def __post_init__(self) -> None:
        _check_tags(self.tags)
        _check_labels("district", [] if self.district is None else [self.district])
        if (self.lat is None) != (self.lon is None):
            raise ValueError("a position needs both lat and lon")
        if not (abs(self.lat or 0) <= 90 and abs(self.lon or 0) <= 180):
            raise ValueError(
                f"lat {self.lat}, lon {self.lon} is not on Earth. Give degrees, as in 52.37 and 4.89"
            )


class Newcomer(Placement, frozen=True, kw_only=True):
    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME, self.name):
            raise ValueError(f"{self.name[:80]!r} is not a device name. Use {NAME_RULE}")
        if self.name.lower() == COORDINATOR:
            raise ValueError(f"the name {self.name!r} is the coordinator's. Choose another")
        super().__post_init__()


class Invite(Settings, frozen=True):
    devices: Annotated[tuple[Newcomer, ...], Meta(min_length=1)]
    valid_days: float = 7

    def __post_init__(self) -> None:
        if not 0 < self.valid_days <= 366:
            raise ValueError("a token is valid for more than 0 and at most 366 days")


class Plan(Settings, frozen=True):
    """A job, and where and for how long it runs."""

    name: str
    job: Job
    tags: tuple[str, ...] = ()
    continuous: bool = False

    def __post_init__(self) -> None:
        _check_labels("job name", [self.name])
        _check_tags(self.tags)
        if self.continuous and self.job.privacy.noised:
            raise ValueError(
                "a continuous job would outlast any privacy budget. Give it a number of rounds, "
                "or set privacy.epsilon=inf"
            )


class Submission(Settings, frozen=True):
    plan: Plan
    bundle: bytes  # the artifact as devices receive it
    weights: bytes  # the shared ones, as little-endian float32


class Rollback(Settings, frozen=True):
    version: Serial | None = None  # None: the model that was in service before


class Alarm(Settings, frozen=True):
    reason: str
    tags: tuple[str, ...] = ()  # only devices with any of these
    districts: tuple[str, ...] = ()  # only devices in any of these

    def __post_init__(self) -> None:
        _check_labels("reason", [self.reason], MAX_REASON)
        _check_tags(self.tags)
        _check_labels("district", self.districts)


def _check_tags(tags: tuple[str, ...]) -> None:
    if len(tags) > MAX_TAGS:
        raise ValueError(f"{len(tags)} tags are too many. Give at most {MAX_TAGS}")
    _check_labels("tag", tags)


def _check_labels(kind: str, labels: Iterable[str], most: int = MAX_LABEL) -> None:
    for label in labels:
        if not (label.strip() and len(label) <= most and label.isprintable()):
            raise ValueError(f"{label[:80]!r} is not a {kind}. Use 1 to {most} printable characters")
