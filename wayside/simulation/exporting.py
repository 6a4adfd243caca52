"""The artifact for a job's settings, in a simulation and for a live fleet alike."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleet_core.artifact.folder import Artifact
from model_export.catalog import build_artifact
from wayside.simulation.settings import Simulation

if TYPE_CHECKING:
    from edge_agent.tasks.definition import Dataset


def export_traffic(simulation: Simulation, sensors: int) -> Artifact:
    """With room for that many sensors on one device."""
    return build_artifact(
        simulation.model,
        task=simulation.task,
        seed=simulation.seed,
        per_example=simulation.privacy.unit == "subject",
        asked=simulation.options,
        sensors=sensors,
    )


def export_for_people(simulation: Simulation, dataset: "Dataset[Any] | None") -> Artifact:
    task, model = simulation.definition, simulation.model
    if model == "default" and task.model:
        model = str(Path(inspect.getfile(type(task))).parent / task.model)
    options = task.model_options(simulation.data, dataset)
    return build_artifact(model, task=task.name, seed=simulation.seed, asked=simulation.options, **options)
