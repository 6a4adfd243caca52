"""One benchmark result: our figure beside a peer's."""

from collections.abc import Iterable

import msgspec
from rich.console import Console
from rich.table import Table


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


def show(rows: Iterable[Row]) -> None:
    table = Table("name", "unit", "ours", "peer", "peer name", "ratio")
    for row in rows:
        table.add_row(
            row.name, row.unit, f"{row.ours:.4g}", f"{row.peer:.4g}", row.peer_name, f"{row.ratio:.2f}"
        )
    Console(width=130, markup=False).print(table)
