"""`simulate`: from data files to a trained artifact and a report."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from coordinator.rounds.events import JobEvent
from edge_agent.intake.graph import read_graph
from edge_agent.intake.reader import read_series
from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import Split
from edge_agent.tasks.traffic.scoring import target_steps
from fleet_core.artifact.folder import Artifact, save_artifact
from fleet_core.errors import InputError
from fleet_core.transport.mqtt import Broker
from model_export.catalog import build_artifact
from wayside.report.compose import compose
from wayside.report.page import render
from wayside.report.summary import Report
from wayside.report.traffic import pooled, score, write_predictions
from wayside.simulation.central import train_centrally
from wayside.simulation.crew import cores, hire
from wayside.simulation.districts import split_sensors
from wayside.simulation.federation import Federation, federate
from wayside.simulation.output import check_outputs, staged
from wayside.simulation.settings import DEFAULT_DEVICES, Simulation
from wayside.simulation.stream.run import settle_stream, stream

LEAST_ROOM = 64  # sensors in an exported model, so that most runs find one export in the cache


def simulate(
    simulation: Simulation,
    out: Path,
    predictions: Path | None = None,
    watch: Callable[[str | JobEvent], None] = lambda _: None,
    simulated_data: bool = False,
    started: float | None = None,
    detour: Callable[[Broker], Broker] | None = None,
) -> Report:
    """Runs the federation and writes `out`. Raises InputError, with `out` as it was, on bad input.

    `detour` is called for each device with the broker's address, and gives the one that the device dials.
    """
    started = started or time.monotonic()
    if simulation.task != "traffic":
        raise InputError(f"unknown task {simulation.task!r}. Give --task traffic")
    if not simulation.data.paths:
        raise InputError("no data. Give --data FILE, or paths under [data] in the job file")
    paths = [Path(path) for path in simulation.data.paths]
    graph_path = Path(simulation.data.graph) if simulation.data.graph else None
    check_outputs(
        out, predictions, [*paths, *map(Path, simulation.data.outside_paths), *filter(None, [graph_path])]
    )

    streamed = simulation.stream.enabled
    with hire(0 if streamed else min(cores(), simulation.devices or DEFAULT_DEVICES)) as lines:
        watch("Reading the data")
        series = read_series(paths, simulation.data)
        _check_length(series, paths[0])
        graph = read_graph(graph_path, series.sensors, simulation.data) if graph_path else None
        devices = simulation.devices or min(DEFAULT_DEVICES, len(series.sensors))
        columns = split_sensors(len(series.sensors), devices, graph)
        most = max(map(len, columns))
        privacy = msgspec.structs.replace(simulation.privacy, subjects=min(most, 4096))
        simulation = msgspec.structs.replace(simulation, devices=devices, privacy=privacy)
        simulation = settle_stream(simulation, series)
        watch("Exporting the model")
        artifact = _export(simulation, most)
        watch("Starting the devices")
        if streamed:
            federation = stream(simulation, artifact, series, graph, columns, watch)
        else:
            federation = federate(simulation, artifact, series, graph, columns, lines, watch, detour)

    trained = {}
    if "alone" in simulation.baselines:
        trained["each_device_alone"] = pooled(one.alone for one in federation.results if one.alone)
    if "central" in simulation.baselines:
        watch("Training with all data in one place")
        whole = _export(simulation, len(series.sensors))
        trained["all_data_in_one_place"] = train_centrally(simulation.job(), devices, whole, series, graph)
    watch("Writing the report")
    scored = score(series, columns, [result.forecast for result in federation.results], trained)
    with contextlib.ExitStack() as stack:
        stage = stack.enter_context(staged(out))
        if predictions:
            write_predictions(scored, stack.enter_context(staged(predictions.parent)) / predictions.name)
        _save_models(artifact, federation, stage)
        seconds = time.monotonic() - started
        report = compose(simulation, artifact.manifest, federation, scored, columns, simulated_data, seconds)
        (stage / "report.html").write_text(render(report, scored), encoding="utf-8")
        (stage / "report.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    return report


def _save_models(artifact: Artifact, federation: Federation, stage: Path) -> None:
    """The fleet's model. If there is none, the first device's own takes its place, and the others' lie beside it."""
    versions, results = federation.run.versions, federation.results
    models = {"artifact": np.concatenate([versions.served, artifact.weights[artifact.manifest.shared :]])}
    if not versions.served_number:
        for result in results:
            if result.own_weights is not None:
                models["artifact" if result is results[0] else f"artifact-{result.name}"] = result.own_weights
    for folder, weights in models.items():
        save_artifact(dataclasses.replace(artifact, weights=weights), stage / folder)


def _check_length(series: Series, path: Path) -> None:
    try:
        split = Split.of(len(series.values))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for part, origins in (("training", split.train), ("validation", split.validation), ("test", split.test)):
        steps = np.unique(target_steps(origins))
        if not np.isfinite(series.values[steps]).any():
            raise InputError(
                f"{path}: no readings in time steps {steps[0]} to {steps[-1]}, the {part} part of the 60/20/20 "
                "split. Give a period with readings throughout"
            )


def _export(simulation: Simulation, sensors: int) -> Artifact:
    room = max(1 << (sensors - 1).bit_length(), LEAST_ROOM)
    per_example = simulation.privacy.unit == "subject"
    return build_artifact(
        simulation.model, task=simulation.task, seed=simulation.seed, per_example=per_example, sensors=room
    )
