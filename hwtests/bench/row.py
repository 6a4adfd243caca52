"""One benchmark result: our figure beside a peer's."""

import msgspec


class Row(msgspec.Struct, frozen=True):
    name: str
    unit: str
    ours: float
    peer: float
    peer_name: str
    ratio: float  # above 1 means we are better


def cost_row(name: str, unit: str, ours: float, peer: float, peer_name: str) -> Row:
    """A row for a cost, such as time or bytes, where less is better."""
    return Row(name, unit, ours, peer, peer_name, peer / ours)
