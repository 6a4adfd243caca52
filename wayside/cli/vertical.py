"""`wayside vertical`: submits a vertical job, and runs one of its parties against a live coordinator."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleet_core.errors import InputError
from wayside.cli.forecast import State, state_folder
from wayside.cli.options import FLEET, FleetFolder, Overrides

if TYPE_CHECKING:
    from edge_agent.privacy.policy import Policy
    from edge_agent.vertical.seat import Access
    from edge_agent.vertical.task import VerticalData, VerticalTask
    from fleet_core.vertical.plan import Plan

app = typer.Typer(help="Train and serve across operators that share users.", no_args_is_help=True)

PlanFolder = Annotated[
    Path, typer.Argument(metavar="PLAN", help="The folder from `wayside vertical submit`.")
]
Data = Annotated[
    list[Path] | None, typer.Option(metavar="PATH", help="This party's own records. May be repeated.")
]
Graph = Annotated[Path | None, typer.Option(metavar="FILE", help="The roads, for map-matching.")]
TaskFile = Annotated[
    Path | None, typer.Option("--task", metavar="FILE.py", help="The task, if it is not installed.")
]
OWN_KEYS = ("data.paths", "data.graph", "data.region", "data.files.")


@app.command()
def submit(
    file: Annotated[Path, typer.Argument(metavar="JOB.toml", help="Settings, with data.pairs.")],
    out: Annotated[Path, typer.Option(metavar="PLAN", help="The folder to write, and hand to every party.")],
    overrides: Overrides = None,
    fleet: FleetFolder = FLEET,
) -> None:
    """Export the model, start a job that seats the parties, and write their plan."""
    import dataclasses

    from msgspec.structs import replace

    from coordinator.api.client import Client
    from wayside.operating.job_file import JobFile
    from wayside.operating.vertical import make_plan
    from wayside.simulation.output import check_file, staged
    from wayside.simulation.settings import load_for_task

    settings, client = load_for_task(JobFile, file, overrides or (), {}), Client(fleet)
    check_file(out / "plan.json", "--out", [])
    client.fleet()  # an export takes a while, so first see that there is someone to send it to
    plan = make_plan(settings, 0, testing=False, per_example=True)
    job = client.submit(replace(settings.plan(), job=plan.terms.job), plan.artifact)
    with staged(out) as stage:
        dataclasses.replace(plan, terms=replace(plan.terms, job_id=job.id)).save(stage)
    print(f"Started job {job.id}. Give a copy of {out} to each of {', '.join(plan.terms.parties.everyone)}.")


@app.command()
def train(
    plan: PlanFolder,
    state: State = None,
    data: Data = None,
    graph: Graph = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the trained model goes.")] = None,
    task: TaskFile = None,
    overrides: Overrides = None,
) -> None:
    """Take this device's part: operator, middle server or cloud. After a crash, run it again to resume."""
    from edge_agent.vertical import party

    folder = state_folder(state)
    if out and not next(path for path in (out, *out.absolute().parents) if path.exists()).is_dir():
        raise InputError(f"{out}: not a folder. Give --out another place")
    summary = party.train(*_gather(plan, folder, data, graph, task, overrides), folder, out)
    spent = "" if summary.epsilon is None else f", at epsilon {summary.epsilon:.2f} for each person"
    steps = f"Took {summary.steps:,} steps{spent}.{f' The model is in {out}.' if out else ''}"
    print("The middle servers have finished." if summary.role == "cloud" else steps)


@app.command()
def serve(
    plan: PlanFolder,
    state: State = None,
    data: Data = None,
    graph: Graph = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="At the middle server: the result.")
    ] = None,
    middle: Annotated[
        str | None, typer.Option(help="At an operator in several pairs: which to join.")
    ] = None,
    task: TaskFile = None,
    overrides: Overrides = None,
) -> None:
    """Use the trained model once, with a middle server and its two operators."""
    from edge_agent.vertical import party

    folder = state_folder(state)
    print(party.serve(*_gather(plan, folder, data, graph, task, overrides), folder, out, middle))


def _gather(
    folder: Path,
    state: Path,
    data: list[Path] | None,
    graph: Path | None,
    task_file: Path | None,
    overrides: list[str] | None,
) -> "tuple[VerticalTask[Any], Plan, VerticalData, Access, Policy]":
    from edge_agent.daemon.settings import POLICY_FILE
    from edge_agent.enrolment import keep_fresh, load_credentials
    from edge_agent.privacy.policy import Policy
    from edge_agent.tasks.catalog import find_task, load_task_file
    from edge_agent.vertical.party import OPEN_POLICY
    from edge_agent.vertical.seat import Access
    from edge_agent.vertical.task import VerticalTask
    from fleet_core.settings import Settings, load_settings, with_table
    from fleet_core.vertical.ids import check_region
    from fleet_core.vertical.plan import Plan

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    plan, held = Plan.load(folder), load_credentials(state)
    task = load_task_file(task_file) if task_file else find_task(plan.terms.job.task)
    if not isinstance(task, VerticalTask) or task.name != plan.terms.job.task:
        raise InputError(f"{folder}: the plan is for {plan.terms.job.task}, not {task.name}. Give that task")
    flags = {"data.paths": [str(path) for path in data] if data else None, "data.graph": graph and str(graph)}
    kind: Any = with_table(Settings, "data", task.settings)
    settings = load_settings(
        kind, None, overrides or (), {key: one for key, one in flags.items() if one}
    ).data
    for override in overrides or ():
        if not override.strip().lower().startswith(OWN_KEYS):
            raise InputError(f"{override}: the plan settles that for all parties. Change it in a new job")
    check_region(settings.region)
    policy_file = state / POLICY_FILE
    policy = load_settings(Policy, policy_file if policy_file.exists() else None, defaults=OPEN_POLICY)
    keep_fresh(state, held)
    return task, plan, settings, Access(held.identity, held.coordinator_key, held.broker), policy
