"""`wayside simulate` and `wayside demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.options import ManyValues, Overrides

Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the artifact and the reports go.")]
Data = Annotated[list[str] | None, typer.Option(metavar="PATH...", help="Files or folders of records.")]
Graph = Annotated[str | None, typer.Option(metavar="FILE", help="Weights, distances, edges or positions.")]
Model = Annotated[str | None, typer.Option(help="A built-in name, or file.py:function.")]
Devices = Annotated[
    int | None, typer.Option(metavar="N", help="How many share the records.  [default: 8, or one a person]")
]
Predictions = Annotated[
    Path | None, typer.Option(metavar="FILE.csv", help="Also write the test predictions here.")
]


class SimulateCommand(ManyValues):
    many = "--data"


def simulate(
    out: Out,
    job: Annotated[
        Path | None, typer.Argument(metavar="[JOB.toml]", help="Settings. Flags override them.")
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="What to train: a name, or your own file.py.  [default: traffic]")
    ] = None,
    data: Data = None,
    graph: Graph = None,
    devices: Devices = None,
    model: Model = None,
    overrides: Overrides = None,
    predictions: Predictions = None,
    ray: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Spread the devices over this Ray cluster.")
    ] = None,
) -> None:
    """Run a whole federation on this machine, on your data."""
    from wayside.cli.progress import run_with_progress
    from wayside.simulation.settings import load_simulation

    flags = {
        "task": task,
        "data.paths": data or None,
        "data.graph": graph,
        "devices": devices,
        "model": model,
    }
    run_with_progress(load_simulation(job, overrides or (), flags), out, predictions, ray=ray)


def demo(
    out: Out = Path("demo-run"),
    devices: Devices = None,
    overrides: Overrides = None,
    predictions: Predictions = None,
) -> None:
    """Run a whole federation on a generated city."""
    import shutil

    from wayside.cli.progress import run_with_progress
    from wayside.simulation.city import write_city
    from wayside.simulation.output import staged
    from wayside.simulation.settings import load_simulation

    with tempfile.TemporaryDirectory() as folder:
        readings, graph = write_city(Path(folder), load_simulation(None, overrides or ()).seed)
        flags = {
            "data.paths": [str(readings)],
            "data.graph": str(graph),
            "data.unit": "km/h",
            "devices": devices,
        }
        run_with_progress(
            load_simulation(None, overrides or (), flags), out, predictions, simulated_data=True
        )
        with staged(out) as stage:
            shutil.copytree(folder, stage / "city")
