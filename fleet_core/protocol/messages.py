"""Every message between a device and the coordinator, in the order of a job's life.

On the wire each is a MessagePack array that starts with its tag, so fields may only be added at the end.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from fleet_core.job.spec import Job
from fleet_core.lockstep.messages import ToMember, ToRelay

MAX_REASON = 300
MAX_SIGMA = 1e7

Count = Annotated[int, Meta(ge=0, lt=2**32)]
Serial = Annotated[int, Meta(ge=0, lt=2**53)]  # of versions and cohorts, which leap ahead after a restore
Key = Annotated[bytes, Meta(min_length=32, max_length=32)]
Short = Annotated[bytes, Meta(max_length=64)]
Shorts = Annotated[tuple[Short, ...], Meta(max_length=512)]
Reason = Annotated[str, Meta(max_length=MAX_REASON)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Sigma = Annotated[float, Meta(ge=0, le=MAX_SIGMA)]


class Record(msgspec.Struct, frozen=True, array_like=True):
    pass


class JobMessage(Record, frozen=True):
    job_id: Count


class CohortMessage(JobMessage, frozen=True):
    cohort: Serial


# Joining a job


class Offer(JobMessage, frozen=True, tag=1):
    job: Job
    artifact_sha256: Key


class Accept(JobMessage, frozen=True, tag=2):
    """Says what the device already holds, so that a reconnection downloads nothing twice."""

    has_artifact: bool
    version: Serial | None
    served: Serial | None
    least_cohort: Count  # in the owner's policy


class Decline(JobMessage, frozen=True, tag=3):
    """The device leaves the job, or never joins it."""

    reason: Reason


class Bundle(JobMessage, frozen=True, tag=4):
    artifact: bytes


# Following the shared model


class Patch(Record, frozen=True):
    bits: Annotated[int, Meta(ge=2, le=16)]
    data: bytes


class Model(JobMessage, frozen=True, tag=5):
    """Patches that lead from version `base` to `version`. With no base they are added to zeros."""

    version: Serial
    base: Serial | None
    patches: tuple[Patch, ...]


class Serve(JobMessage, frozen=True, tag=6):
    """The version in service. A device that holds it as its candidate needs no snapshot."""

    version: Serial
    snapshot: Patch | None


# A round


class Ready(JobMessage, frozen=True, tag=7, omit_defaults=True):
    """The device's gate is open. One that can fit its work to a deadline says how long all of it would take."""

    needs_s: Annotated[float, Meta(ge=0, le=86_400)] | None = None  # 0: not yet measured


class Train(JobMessage, frozen=True, tag=8, omit_defaults=True):
    round: Count
    within_s: Positive | None = None  # the round's deadline


class Keys(Record, frozen=True):
    """A public X25519 key, fresh for each attempt."""

    mask: Key


class Volunteer(JobMessage, frozen=True, tag=9):
    """The device holds an update, or with `trial` a vote, and wants a cohort."""

    keys: Keys
    trial: Count | None = None


class Rest(JobMessage, frozen=True, tag=10):
    """There is no cohort for this volunteer."""

    trial: Count | None = None


class Terms(Record, frozen=True):
    """How every member turns its contribution into integers. The same for a whole cohort."""

    size: Annotated[int, Meta(ge=1, le=65_535)]
    quorum: Count  # fewest survivors whose sum may be opened
    tallies: Annotated[int, Meta(ge=0, le=16)]  # statistics summed beside the vector
    tally_sigma: Sigma = 0.0
    count: Count = 0  # values in the vector: those that the pruning mask keeps
    turn: Count = 0  # of the pruning mask
    clip: Positive = 1.0
    step: Positive = 1.0  # of the grid
    limit: Annotated[int, Meta(ge=1, le=2**30)] = 1  # in steps, on each value
    bits: Annotated[int, Meta(ge=2, le=32)] = 8  # of the ring
    sigma: Sigma = 0.0  # in steps, of each member's share of the noise


class Ticket(CohortMessage, frozen=True, tag=11):
    trial: Count | None
    base: Serial  # the version that the member trained from, or votes on
    terms: Terms
    seat: Count
    own_key: Key  # ties the ticket to one volunteering
    neighbours: Annotated[tuple[Keys, ...], Meta(max_length=254)]  # in the order of `neighbours_of`
    deadline_s: Positive


class Shares(CohortMessage, frozen=True, tag=12):
    sealed: Shorts  # one for each neighbour
    digests: Shorts  # of the self seed, then of each neighbour's two shares
    escrow: bytes  # the seed of each pair mask, encrypted under the escrow seed
    pair_digests: bytes  # of those seeds


class Relay(CohortMessage, frozen=True, tag=13):
    sealed: Shorts  # from each neighbour; empty if it has dropped out


class Upload(CohortMessage, frozen=True, tag=14):
    vector: bytes
    tallies: Short


class Unmask(CohortMessage, frozen=True, tag=15):
    survivors: bytes  # one bit a seat


class Reveal(CohortMessage, frozen=True, tag=16):
    seed: Short
    shares: Shorts  # for each neighbour: of its self seed if it survived, else of its escrow seed


class Abandon(CohortMessage, frozen=True, tag=17):
    """The cohort goes on without this member, or not at all."""


class Withdraw(CohortMessage, frozen=True, tag=21):
    """The member refuses this ticket, and stays in the job."""

    reason: Reason


# Promotion


class Trial(JobMessage, frozen=True, tag=18):
    """Score the newest version against the one in service. With `open_terms`, answer with a ballot."""

    trial: Count
    open_terms: Terms | None


class Ballot(JobMessage, frozen=True, tag=19):
    trial: Count
    tallies: Annotated[tuple[Annotated[int, Meta(ge=-(2**31), lt=2**31)], ...], Meta(max_length=16)]


class Finish(JobMessage, frozen=True, tag=20):
    """Training is over. The device goes on serving."""


# Outside any job


class Status(Record, frozen=True, tag=22):
    """A device's heartbeat. While it is in a job with noise, nothing here may depend on its records."""

    state: Literal["idle", "training", "paused"]
    profile: Annotated[str, Meta(max_length=64)]
    why_not: Annotated[dict[Count, Reason], Meta(max_length=64)]  # by job: why its gate is shut
    cpu_share: float | None = None
    memory_free_mib: float | None = None
    temperature_c: float | None = None
    battery_share: float | None = None
    month_bytes: int | None = None
    month_budget_bytes: int | None = None
    epsilon_spent: float = 0.0  # in its lifetime
    epsilon_budget: float | None = None


class Alert(JobMessage, frozen=True, tag=23):
    """The operator knows of an event that is worth a round."""

    reason: Reason


# Between the coordinator and its workers


class Debt(Record, frozen=True, omit_defaults=True):
    """What it takes to remove one member's masks from a sum. Places are in its list of neighbours."""

    seed: Short  # its self seed, if it revealed the true one; the rest is then left out
    seat: Count = 0
    shares: tuple[tuple[Count, Count, Short, Short], ...] = ()  # place, holder, share, and promised digest
    promised: Short | None = None  # of a survivor: the digest of its self seed
    escrow: bytes = b""  # of a member that dropped out
    partners: tuple[tuple[Count, Count, Short], ...] = ()  # place, survivor, and its digest of the pair seed


class Errand(Record, frozen=True, tag=90):
    """Some of one sum's debts. It names no device, and holds no upload."""

    number: Serial
    terms: Terms
    threshold: Count
    debts: tuple[Debt, ...]


class Settlement(Record, frozen=True):
    correction: tuple[bytes, Short] | None  # to add to the vector and the tallies; None if a seed is lost
    suspects: tuple[Count, ...]


class Settled(Record, frozen=True, tag=91):
    number: Serial
    settlement: Settlement


ToDevice = (
    Alert | Offer | Bundle | Model | Serve | Train | Rest | Ticket | Relay | Unmask | Abandon | Trial | Finish
) | ToMember
ToCoordinator = (
    Status | Accept | Decline | Ready | Volunteer | Shares | Upload | Reveal | Withdraw | Ballot | ToRelay
) | Settled
Message = ToDevice | ToCoordinator | Errand
Outgoing = list[tuple[str, Message]]
"""Messages to send, each with its recipient's name."""
