"""The `[cluster]` table of `coordinator.toml`."""

from typing import Annotated

from msgspec import Meta

from fleet_core.identity.enrolment import MOST_BROKERS
from fleet_core.settings import Settings


class Cluster(Settings, frozen=True):
    brokers: Annotated[tuple[str, ...], Meta(max_length=MOST_BROKERS)] = ()  # RabbitMQ's nodes, as HOST:PORT
    least_masks: Annotated[int, Meta(ge=1, le=10**9)] = 128  # in an errand; fewer cost less than sending them
    patience_s: Annotated[float, Meta(gt=0, le=3600)] = 10  # for a worker's answer
