"""Error against epsilon on los_loop, through the real `simulate`: `python -m hwtests.studies.privacy`."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from wayside import load_simulation, simulate


def main(
    devices: int = 100, epsilon: Annotated[list[str] | None, typer.Option()] = None, unit: str = "device"
) -> None:
    """Needs WAYSIDE_DATA. Prints test MAE in mph as a Markdown table."""
    folder = Path(os.environ["WAYSIDE_DATA"]) / "los_loop"
    flags = {"data.paths": str(folder / "los_speed.csv.xz"), "data.graph": str(folder / "los_adj.csv")}
    fixed = [
        "data.start=2012-03-01",
        "data.step=5min",
        "model=traffic-mlp",
        "privacy.mode=private",
        f"privacy.unit={unit}",
    ]
    print(
        "| Epsilon spent | Shared model | As served | Each device alone | Last value |\n|---|---|---|---|---|"
    )
    for budget in epsilon or ["1", "2", "8", "inf"]:
        overrides = [*fixed, f"devices={devices}", f"privacy.epsilon={budget}", "baselines=alone"]
        with tempfile.TemporaryDirectory() as out:
            report = simulate(load_simulation(None, overrides, flags), Path(out))
        rivals = (report.baselines[name] for name in ("each_device_alone", "last_value"))
        errors = " | ".join(f"{one['mae']:.3f}" for one in (report.test_shared_model, report.test, *rivals))
        spent = "no noise" if report.privacy.epsilon is None else f"{report.privacy.epsilon:.2f}"
        print(f"| {spent} | {errors} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
