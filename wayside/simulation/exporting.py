"""The artifact for a job's settings, in a simulation and for a live fleet alike."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from fleet_core.lockstep.admission import check_job
from model_export.catalog import build_artifact
from wayside.simulation.settings import Simulation

if TYPE_CHECKING:
    from edge_agent.tasks.definition import Dataset

HUB_MODELS = ("traffic-split-gcn", "traffic-cnfgnn")
WINDOW_MODELS = ("fedgtp-sprtrelu", "fedgtp-adptpolu", "traffic-agcrn", *HUB_MODELS)


def export_traffic(simulation: Simulation, sensors: int) -> Artifact:
    """With room for that many sensors on one device."""
    artifact = build_artifact(
        simulation.model,
        task=simulation.task,
        seed=simulation.seed,
        per_example=simulation.privacy.unit == "subject",
        asked=simulation.options,
        sensors=sensors,
        **(_road_network(simulation) if simulation.model in HUB_MODELS else {}),
    )
    if artifact.manifest.staging and (simulation.stream.enabled or simulation.faults.hostile):
        raise InputError(
            f"{artifact.manifest.name} runs in lockstep, which is not simulated with streams or hostile devices. "
            "Leave those settings out, or choose another model"
        )
    return _admitted(simulation, artifact)


def export_for_people(simulation: Simulation, dataset: "Dataset[Any] | None") -> Artifact:
    task, model = simulation.definition, simulation.model
    if model == "default" and task.model:
        model = str(Path(inspect.getfile(type(task))).parent / task.model)
    options = task.model_options(simulation.data, dataset)
    artifact = build_artifact(
        model, task=task.name, seed=simulation.seed, asked=simulation.options, **options
    )
    return _admitted(simulation, artifact)


def _admitted(simulation: Simulation, artifact: Artifact) -> Artifact:
    check_job(simulation.job(), artifact.manifest)
    return artifact


def _road_network(simulation: Simulation) -> dict[str, Any]:
    """A hub's graph is public, and goes into the model. The data files give only the sensors' names."""
    from edge_agent.intake.graph import read_graph
    from edge_agent.intake.reader import read_series

    data = simulation.data
    if not data.graph or not data.paths:
        raise InputError(
            f"{simulation.model} needs the road graph. Set data.graph, and data.paths for the sensors' names"
        )
    nodes = read_series([Path(path) for path in data.paths], data).sensors
    return {"graph": read_graph(Path(data.graph), nodes, data), "nodes": nodes}
