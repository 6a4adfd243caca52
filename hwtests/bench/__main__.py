"""`python -m hwtests.bench SUITE --json FILE` runs one suite and prints its rows."""

import importlib
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from hwtests.bench.row import Row, show


class Suite(StrEnum):
    STEP = "step"
    KERNELS = "kernels"
    SECURE_SUM = "secure-sum"
    FOOTPRINT = "footprint"
    ROUNDS = "rounds"
    SCALE = "scale"


def main(
    suite: Suite, json: Annotated[Path | None, typer.Option(help="Also write the rows here.")] = None
) -> None:
    """Run a benchmark suite on one thread. A ratio above 1 means that Wayside is better."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    rows: list[Row] = []
    try:
        rows.extend(importlib.import_module(f"hwtests.bench.{suite.name.lower()}").run())
    finally:  # a suite that fails late keeps what it has measured
        show(rows)
        if json:
            json.write_bytes(msgspec.json.format(msgspec.json.encode(rows)))


if __name__ == "__main__":
    typer.run(main)
