"""From a job file to the plan that all parties of a vertical job hold."""

import inspect
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from edge_agent.vertical.task import VerticalData, VerticalTask
from fleet_core.errors import InputError
from fleet_core.job.spec import TRAFFIC
from fleet_core.vertical.ids import check_region
from fleet_core.vertical.plan import SPLIT, Pair, Parties, Plan, Terms
from wayside.simulation.settings import Simulation


def vertical_task(simulation: Simulation) -> VerticalTask[Any]:
    if simulation.task == TRAFFIC or not isinstance(simulation.definition, VerticalTask):
        raise InputError(f"{simulation.task} is no vertical task. Give --task map-matching, or your own")
    return simulation.definition


def parties_in(data: VerticalData) -> Parties:
    if any(len(names) != 3 for names in data.pairs):
        raise InputError(
            'each of data.pairs names a middle server and two operators, as in ["middle", "a", "b"]'
        )
    return Parties(tuple(Pair(middle, (first, second)) for middle, first, second in data.pairs), data.cloud)


def make_plan(simulation: Simulation, job_id: int, testing: bool, per_example: bool = False) -> Plan:
    """Exports the task's models, which takes PyTorch."""
    from model_export.catalog import build_artifact

    task, data, model = vertical_task(simulation), simulation.task_data, simulation.model
    check_region(data.region)
    if simulation.privacy.unit != "subject":
        raise InputError('a party holds many people, and protects each. Set privacy.unit = "subject"')
    parties = parties_in(data)
    lockstep = replace(simulation.lockstep, groups=parties.groups, hub_apart=False, outside_budget=True)
    if model == "default" and task.model:
        model = str(Path(inspect.getfile(type(task))).parent / task.model)
    models = {
        name: build_artifact(
            model,
            task=task.name,
            seed=simulation.seed,
            per_example=per_example and name == SPLIT,
            asked=simulation.options,
            **options,
        )
        for name, options in task.parts.items()
    }
    terms = Terms(
        job_id=job_id,
        job=replace(simulation.job(), lockstep=lockstep, model=models[SPLIT].manifest.name),
        parties=parties,
        intersection=data.intersection,
        sums=data.sums,
        encoders=data.encoders,
        region=data.region,
        testing=testing,
        models=tuple(models),
    )
    return Plan(terms, models)
