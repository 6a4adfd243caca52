"""`python -m hwtests.bench SUITE --json FILE` runs one suite and prints its rows."""

import importlib
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from rich.console import Console
from rich.table import Table

from hwtests.bench.row import Row


class Suite(StrEnum):
    STEP = "step"
    KERNELS = "kernels"
    SECURE_SUM = "secure-sum"
    FOOTPRINT = "footprint"


def main(
    suite: Suite, json: Annotated[Path | None, typer.Option(help="Also write the rows here.")] = None
) -> None:
    """Run a benchmark suite on one thread. A ratio above 1 means that Wayside is better."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    rows: list[Row] = list(importlib.import_module(f"hwtests.bench.{suite.name.lower()}").run())
    table = Table("name", "unit", "ours", "peer", "peer name", "ratio")
    for row in rows:
        table.add_row(
            row.name, row.unit, f"{row.ours:.4g}", f"{row.peer:.4g}", row.peer_name, f"{row.ratio:.2f}"
        )
    Console(width=130, markup=False).print(table)
    if json:
        json.write_bytes(msgspec.json.format(msgspec.json.encode(rows)))


if __name__ == "__main__":
    typer.run(main)
