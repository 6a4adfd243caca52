"""A job's settings, as the user writes them and as devices receive them."""

import math
from typing import Annotated, Literal

from msgspec import Meta, field

from fleet_core.job.regions import Regions
from fleet_core.lockstep.settings import Lockstep
from fleet_core.settings import Settings

TRAFFIC = "traffic"  # the one task whose records are a stream of readings, and describe no person
LEAST_COHORT = 3  # in a sum of two, each member can subtract its own update and read the other's
ERA = 1 << 20  # after a restore, versions leap by a multiple of this, so the rest still tells a model's age

Share = Annotated[float, Meta(gt=0, le=1)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Rate = Annotated[float, Meta(gt=0, le=100)]
Steps = Annotated[int, Meta(ge=1, le=1_000_000)]
Seconds = Annotated[float, Meta(gt=0, le=86_400)]


def cohort_objection(least: int) -> str:
    return f"the device's policy wants cohorts of {least} or more"


class Training(Settings, frozen=True):
    """What a device does in one round."""

    batch_size: Annotated[int, Meta(ge=1, le=8192)] = 128
    epochs: Rate = 0.1  # passes over the device's examples, within the two limits below
    least_steps: Steps = 10
    most_steps: Steps = 60
    learning_rate: Rate = 0.003  # of the first round; it falls along a cosine
    final_rate_share: Share = 0.05
    proximal: Annotated[float, Meta(ge=0, le=1000)] = 0.0
    personal_steps: Annotated[int, Meta(ge=0, le=100_000)] = 100  # of fine-tuning, an epoch at most

    def __post_init__(self) -> None:
        if self.least_steps > self.most_steps:
            raise ValueError("least_steps is above most_steps; raise training.most_steps")


class Server(Settings, frozen=True):
    """How the coordinator turns the round's mean update into a new model."""

    optimizer: Literal["momentum", "adam"] = "momentum"
    learning_rate: Rate = 1.0
    momentum: Fraction = 0.6
    noise_limit: Rate = 0.03  # standard deviation that a job's privacy noise may add to each weight


class Compression(Settings, frozen=True):
    keep: Share = 0.5  # of the weights, in each upload
    upload_bits: Annotated[int, Meta(ge=2, le=24)] = 4  # per value, before the sum's headroom
    download_bits: Annotated[int, Meta(ge=2, le=16)] = 3
    residual_decay: Fraction = 0.3  # of what was pruned and is carried to the next round


class Privacy(Settings, frozen=True):
    mode: Literal["accountable", "private"] = "accountable"
    epsilon: Annotated[float, Meta(ge=0.01)] | None = None  # None: the mode's default. inf: no noise
    delta: Annotated[float, Meta(ge=1e-12, le=0.01)] = 1e-5
    unit: Literal["device", "subject"] = "device"  # a subject is one sensor or one person
    cohort: Annotated[int, Meta(ge=LEAST_COHORT, le=65_535)] = 4  # least size wanted
    neighbours: Annotated[int, Meta(ge=2, le=254)] | None = None  # None: by the cohort's size
    hostile_share: Annotated[float, Meta(ge=0, le=0.3)] = 0.1  # of members, who may withhold their noise
    clip: Annotated[float, Meta(ge=1e-6, le=1e9)] | None = None  # on an update's norm. None: it adapts
    clip_quantile: Share = 0.7  # of updates that the clip leaves whole
    subjects: Annotated[int, Meta(ge=1, le=4096)] = 64  # with unit = "subject", the most on one device
    example_clip: Rate = 1.0  # with unit = "subject", the bound on each example's gradient

    @property
    def budget(self) -> float:
        """Epsilon for the whole job."""
        return self.epsilon or (8.0 if self.mode == "private" else math.inf)

    @property
    def noised(self) -> bool:
        return math.isfinite(self.budget)


class Trust(Settings, frozen=True):
    screen: bool = True  # false drops every defence but the rule below, to measure what they are worth
    rule: Literal["mean", "median", "trimmed-mean", "centred-clip"] = "mean"
    trim: Annotated[float, Meta(ge=0, lt=0.5)] = 0.2  # of the cohorts, at each end, for the trimmed mean


class Promotion(Settings, frozen=True):
    every: Annotated[int, Meta(ge=1)] = 5  # rounds
    tolerance: Annotated[float, Meta(ge=0, le=0.04)] = 0.002  # relative rise in error that still passes
    examples: Annotated[int, Meta(ge=1, le=1_000_000)] = 4096  # that each device scores, at most


class Timing(Settings, frozen=True):
    gather_s: Seconds = 60  # how long ready devices wait for those still training
    answer_s: Seconds = 30  # how long a member has for each step of a secure sum
    linger_s: Seconds = 30  # how long finished sums wait for the round's other cohorts


class Participation(Settings, frozen=True):
    """When a device with a growing stream of records volunteers. On a fixed data set it always does."""

    trigger: Literal["events", "always"] | None = None  # None: events, where the records grow
    warm_rounds: Annotated[int, Meta(ge=0)] | None = None  # that need no event. None: the job's `rounds`
    period_s: Annotated[float, Meta(ge=0, le=31 * 86_400)] | None = None  # one update in each, at most
    new_data_s: Annotated[float, Meta(gt=0)] = 86_400  # of readings that it has not trained on
    drift: Annotated[float, Meta(gt=0)] = 0.05  # mean departure from the usual, as a share of a road's level
    congested_share: Annotated[float, Meta(gt=0)] = 0.25  # of its sensors, in an unusual jam at one time
    floor_s: Annotated[float, Meta(gt=0)] = 3 * 86_400  # it volunteers at least this often
    least_devices: Annotated[int, Meta(ge=LEAST_COHORT)] | None = None  # ready at once, for a round to begin

    @property
    def period(self) -> float:
        """In seconds. By default events are weighed hourly, and always-on rounds follow without a break."""
        if self.period_s is not None:
            return self.period_s
        return 0.0 if self.trigger == "always" else 3600.0


class Job(Settings, frozen=True):
    task: str = TRAFFIC
    model: str = "default"
    rounds: Annotated[int, Meta(ge=1, le=1_000_000)] = 40
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0  # for weights, batches and seating; never masks or noise
    training: Training = Training()
    server: Server = Server()
    compression: Compression = Compression()
    privacy: Privacy = Privacy()
    trust: Trust = Trust()
    promotion: Promotion = Promotion()
    timing: Timing = Timing()
    participation: Participation = Participation()
    options: dict[str, bool | int | float | str] = field(default_factory=dict)  # for the model's builder
    regions: Regions = Regions()
    lockstep: Lockstep = Lockstep()

    def __post_init__(self) -> None:
        if self.regions.mode != "off" and self.privacy.mode == "private":
            raise ValueError(
                'regions.mode needs privacy.mode = "accountable": a region\'s own cohorts would each bear the '
                'full noise. Set regions.mode = "off"'
            )

    @property
    def least_devices(self) -> int:
        return self.participation.least_devices or LEAST_COHORT

    def warming_up(self, version: int) -> bool:
        """Whether the model is so young that every device takes part, in rounds without a break."""
        warm_rounds = self.participation.warm_rounds
        return version % ERA < (self.rounds if warm_rounds is None else warm_rounds)

    def learning_rate(self, round_: int) -> float:
        """The local rate in a round, counted from 0."""
        floor = self.training.final_rate_share
        fall = (1 + math.cos(math.pi * min(round_ / self.rounds, 1))) / 2
        return self.training.learning_rate * (floor + (1 - floor) * fall)
