"""What the API answers with. Times are seconds since 1970, and all text is plain text, never markup."""

from typing import Literal

import msgspec

from fleet_core.estimation import Estimate
from fleet_core.protocol.messages import Status

DeviceState = Literal["invited", "offline", "idle", "training", "paused", "quarantined", "revoked"]
JobState = Literal["running", "finished", "stopped"]


class Record(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Part(Record, frozen=True, kw_only=True):
    """One device's standing in one job that is running or in service."""

    job_id: int
    taking_part: bool
    why_not: str | None
    trust: float | None  # from 0 to 1. None until it has been judged, and always in private mode
    quarantine: str | None  # the reason
    serving: int | None  # the version that it was last told to serve


class Resources(Record, frozen=True, kw_only=True):
    """As the device last told them."""

    profile: str
    cpu_share: float | None
    memory_free_mib: float | None
    temperature_c: float | None
    battery_share: float | None


class Budget(Record, frozen=True, kw_only=True):
    """As the device last told it. None is no limit."""

    epsilon_spent: float | None  # in its lifetime
    epsilon_budget: float | None
    month_bytes: int | None
    month_budget_bytes: int | None


class DeviceView(Record, frozen=True, kw_only=True):
    name: str
    tags: tuple[str, ...]
    district: str | None
    lat: float | None
    lon: float | None
    state: DeviceState
    why_not: str | None  # None while it takes part in at least one job
    trust: float | None  # its lowest in any job
    quarantine: str | None
    budget: Budget | None
    resources: Resources | None
    jobs: tuple[Part, ...]
    enrolled_at: float | None
    heard_at: float | None
    bytes_up: int  # of frames, since the coordinator started
    bytes_down: int


def told(status: Status) -> tuple[Resources, Budget]:
    def pick(kind: type[Record]) -> dict[str, object]:
        return {name: getattr(status, name) for name in kind.__struct_fields__}

    return msgspec.convert(pick(Resources), Resources), msgspec.convert(pick(Budget), Budget)


class RoundView(Record, frozen=True, kw_only=True):
    round: int  # counted from 1
    at: float
    version: int
    contributors: int
    accepted: int  # cohorts
    rejected: int
    abandoned: int
    bytes_up: int  # of the job's messages, from its start to this round's end
    bytes_down: int


class GroupView(Record, frozen=True, kw_only=True):
    district: str | None  # None if its members are from several districts, or have none
    devices: int
    skill: float  # the relative fall in error from the last-value baseline: 0.2 is 20% less error


class Spread(Record, frozen=True, kw_only=True):
    """How evenly the model serves the fleet."""

    across: Literal["districts", "groups"]
    covers: str  # in words, what was compared and what was left out
    worst: float
    median: float
    best: float
    districts: dict[str, float]  # mean skill of each district's own groups


class TrialView(Record, frozen=True, kw_only=True):
    round: int
    at: float
    version: int
    promoted: bool
    gain: float | None  # the relative fall in error from the model in service. None if too few voted
    skill: float | None  # the median group's
    groups: tuple[GroupView, ...]
    spread: Spread | None


class ModelView(Record, frozen=True, kw_only=True):
    """A promoted model, to which the job can be rolled back."""

    version: int
    round: int
    at: float
    in_service: bool


class PrivacyView(Record, frozen=True, kw_only=True):
    mode: str
    unit: str
    epsilon: float | None  # for the whole job. None is no noise
    epsilon_spent: float | None  # so far, by the device that can have paid most. None is no noise
    delta: float


class JobView(Record, frozen=True, kw_only=True):
    id: int
    name: str
    task: str
    model: str
    tags: tuple[str, ...]  # it runs on devices with any of them, or on all if there are none
    state: JobState
    waiting: str | None  # why a running job is not moving
    round: int  # closed so far
    rounds: int | None  # None if it is continuous
    version: int
    served: int
    devices: int  # that are in it now
    bytes_up: int
    bytes_down: int
    privacy: PrivacyView
    submitted_at: float
    latest_trial: TrialView | None


class JobDetail(Record, frozen=True, kw_only=True):
    job: JobView
    rounds: tuple[RoundView, ...]  # the latest, oldest first
    trials: tuple[TrialView, ...]
    models: tuple[ModelView, ...]
    estimates: dict[str, Estimate] | None = None  # of the model in service, if it has coefficients


class Health(Record, frozen=True, kw_only=True):
    ok: bool
    problems: tuple[str, ...]


class FleetView(Record, frozen=True, kw_only=True):
    name: str
    now: float
    health: Health
    devices: dict[DeviceState, int]
    jobs: dict[JobState, int]


class Invitation(Record, frozen=True, kw_only=True):
    name: str
    token: str  # shown once; the coordinator keeps only its digest
    expires_at: float


class Alerted(Record, frozen=True, kw_only=True):
    devices: int


class AuditEntry(Record, frozen=True, kw_only=True):
    id: int
    at: float
    actor: str
    action: str
    subject: str
    detail: str
