"""The `[cluster]` table of `coordinator.toml`."""

import re
import zlib
from typing import Annotated

from msgspec import Meta

from fleet_core.identity.enrolment import MOST_BROKERS
from fleet_core.settings import Settings

HOST = r"[A-Za-z0-9][A-Za-z0-9-]{0,62}(?:\.[A-Za-z0-9][A-Za-z0-9-]{0,62})*"
LOOPBACK = "127.0.0.1"
MQTT_PORT = 8883
NO_DOTS = "RabbitMQ reads a dot in a topic as a slash"


class Cluster(Settings, frozen=True):
    brokers: Annotated[tuple[str, ...], Meta(max_length=MOST_BROKERS)] = ()  # RabbitMQ's nodes, as HOST:PORT
    least_masks: Annotated[int, Meta(ge=1, le=10**9)] = 128  # in an errand; fewer cost less than sending them
    patience_s: Annotated[float, Meta(gt=0, le=3600)] = 10  # for a worker's answer

    def __post_init__(self) -> None:
        nodes = self.nodes
        if len(set(nodes)) < len(nodes):
            raise ValueError("cluster.brokers names a node twice. Give each once")
        if len({("." in host, host == LOOPBACK) for host, _ in nodes}) > 1:
            raise ValueError(
                "cluster.brokers mixes short names, full names or loopback, and such nodes cannot meet. "
                "Give all in one way"
            )

    @property
    def nodes(self) -> list[tuple[str, int]]:
        return [_node(broker) for broker in self.brokers]

    def nodes_for(self, name: str) -> list[tuple[str, int]]:
        """In the order in which this party tries them, so that a fleet spreads over all."""
        nodes = self.nodes
        first = zlib.crc32(name.encode()) % max(len(nodes), 1)
        return nodes[first:] + nodes[:first]


def _node(broker: str) -> tuple[str, int]:
    found = re.fullmatch(rf"({HOST})(?::([0-9]{{1,5}}))?", broker.strip().lower()[:300])
    if not found or found[1] == "0.0.0.0" or not 0 < (port := int(found[2] or MQTT_PORT)) < 65_536:
        raise ValueError(
            f"cluster.brokers: {broker[:80]!r} is no node to dial. Give a name or IPv4 address and a port, "
            "as in mq1.example.org:8883"
        )
    return LOOPBACK if found[1] == "localhost" or found[1].startswith("127.") else found[1], port
