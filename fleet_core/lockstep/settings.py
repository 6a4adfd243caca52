"""A job's `[lockstep]` table, and the limits that hold for every job."""

from typing import Annotated, Literal

from msgspec import Meta

from fleet_core.settings import Settings

LEAST_MEMBERS = 3
MOST_MEMBERS = 256
MOST_SUM_BYTES = 15 << 20  # just under the message that a coordinator takes by default

Bits = Literal[8, 16, 32, 64]
Name = Annotated[str, Meta(max_length=128)]
Names = Annotated[tuple[Name, ...], Meta(max_length=MOST_MEMBERS)]
Seconds = Annotated[float, Meta(gt=0, le=31 * 86_400)]


class Lockstep(Settings, frozen=True):
    """It matters only to a model that has stages, or whose task asks for sums."""

    size: Annotated[int, Meta(ge=LEAST_MEMBERS, le=MOST_MEMBERS // 2)] | None = None  # least; None: one group
    groups: Annotated[tuple[Names, ...], Meta(max_length=1024)] = ()  # by name, each with its hub first
    hub_apart: bool = False  # the hub runs its own stages only, and adds nothing to any sum
    bits: Bits = 32  # of each value between stages
    patience_s: Seconds = 60  # how long a member waits for the others, before it goes on alone
    forecast_patience_s: Seconds = 5  # the same for a live forecast of a staged model
    settle_s: Seconds = 20  # how long forming a group waits for one more device
    regroup_s: Seconds = 3600  # how long a group waits for a lost member, before its members may change
    outside_budget: bool = False  # lets a job with noise exchange sums, which its epsilon does not cover

    def __post_init__(self) -> None:
        for names in self.groups:
            if len(set(names)) < max(len(names), LEAST_MEMBERS):
                raise ValueError(f"each of lockstep.groups needs {LEAST_MEMBERS} or more different names")
