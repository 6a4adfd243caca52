"""`wayside transfer`: how a trained traffic model does on another network, with no training."""

from pathlib import Path
from typing import Annotated

import typer

from wayside.cli.forecast import AsJson
from wayside.cli.options import Overrides
from wayside.cli.simulate import Predictions


def transfer(
    artifact: Annotated[
        Path, typer.Argument(metavar="ARTIFACT", help="A trained model, as in run/artifact.")
    ],
    data: Annotated[list[str], typer.Option(metavar="PATH...", help="The other network's readings.")],
    graph: Annotated[
        str | None, typer.Option(metavar="FILE", help="Weights, distances, edges or positions.")
    ] = None,
    devices: Annotated[
        int | None, typer.Option(metavar="N", help="How many share the sensors.  [default: 8]")
    ] = None,
    overrides: Overrides = None,
    predictions: Predictions = None,
    as_json: AsJson = False,
) -> None:
    """Score a trained traffic model on another network, with no training."""
    import msgspec

    from edge_agent.tasks.traffic.data import load_traffic_model
    from fleet_core.errors import InputError
    from wayside.report.traffic import tabulate, write_predictions
    from wayside.simulation.output import check_file, staged
    from wayside.simulation.settings import load_simulation
    from wayside.simulation.traffic.network import read_network
    from wayside.simulation.traffic.transfer import transfer as score_model

    if idle := [one for one in overrides or () if not one.strip().lower().startswith("data.")]:
        raise InputError(f"--set {idle[0]}: nothing is trained here. Give keys under data alone")
    settings = load_simulation(
        None, overrides or (), {"data.paths": data, "data.graph": graph, "devices": devices}
    )
    if predictions:
        inputs = [*data, *settings.data.outside_paths, *filter(None, [settings.data.graph])]
        check_file(predictions, "--predictions", [*map(Path, inputs), *artifact.glob("*")])
    scored = score_model(load_traffic_model(artifact), *read_network(settings.data), settings.devices)
    if predictions:
        with staged(predictions.parent) as stage:
            write_predictions(scored, stage / predictions.name)
    if as_json:
        baselines = {name: errors.metrics() for name, errors in scored.baselines.items()}
        figures = {"format": 1, "devices": len(scored.by_device), "test": scored.errors.metrics()}
        print(msgspec.json.encode(figures | {"baselines": baselines}).decode())
    else:
        print(tabulate(scored))
