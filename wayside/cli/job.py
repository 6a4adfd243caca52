"""`wayside job`: start, watch, stop and roll back training on a live fleet."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleet_core.errors import InputError
from wayside.cli.options import FLEET, FleetFolder, Json, Overrides

if TYPE_CHECKING:
    from coordinator.api.client import Client

app = typer.Typer(help="Start, watch, stop and roll back training on a live fleet.", no_args_is_help=True)

WATCH_S = 0.5

Which = Annotated[str, typer.Argument(metavar="JOB", help="Its number, or its name.")]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", help="Only devices with this tag, or another given.")
]


@app.command()
def submit(
    file: Annotated[
        Path | None, typer.Argument(metavar="[JOB.toml]", help="Settings. Flags override them.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="What to train.  [default: traffic]")] = None,
    model: Annotated[str | None, typer.Option(help="A built-in name, or file.py:function.")] = None,
    artifact: Annotated[
        Path | None, typer.Option(metavar="DIR", help="From `export` or `simulate`, in place of --model.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="[default: the task and tags]")] = None,
    tags: Tags = None,
    continuous: Annotated[bool, typer.Option("--continuous", help="Train until stopped.")] = False,
    sensors: Annotated[int, typer.Option(min=1, max=4096, help="The most sensors on one device.")] = 64,
    overrides: Overrides = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show its progress until it ends.")] = False,
    json: Json = False,
    fleet: FleetFolder = FLEET,
) -> None:
    """Export the model here, and start a job."""
    from coordinator.api.client import Client
    from fleet_core.artifact.folder import load_artifact
    from wayside.operating.job_file import JobFile
    from wayside.operating.status import as_json
    from wayside.simulation.settings import load_for_task

    if model and artifact:
        raise InputError("give --model or --artifact, not both")
    exported = load_artifact(artifact) if artifact else None
    if exported:
        model, task = exported.manifest.name, task or exported.manifest.task
    flags = {
        "task": task,
        "model": model,
        "name": name,
        "tags": tags or None,
        "continuous": continuous or None,
    }
    settings = load_for_task(JobFile, file, overrides or (), flags)
    plan, client = settings.plan(), Client(fleet)
    client.fleet()  # an export takes a while, so first see that there is someone to send it to
    if not exported and sys.stderr.isatty():
        print("Exporting the model...", file=sys.stderr)
    job = client.submit(plan, exported or settings.export(sensors))
    if not json:
        print(f"Started job {job.id}, {job.name}. Follow it with `wayside job status {job.id}`.", flush=True)
    if wait:
        _follow(client, job.id, quietly=json)
    if json:
        print(as_json(client.job(job.id).job))


@app.command()
def status(
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="Its number, or its name.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="First wait until the job ends.")] = False,
    json: Json = False,
    fleet: FleetFolder = FLEET,
) -> None:
    """Show all jobs, or one with its trials and promoted models."""
    from coordinator.api.client import Client
    from wayside.operating.status import as_json, job_text, jobs_text

    client = Client(fleet)
    if job is None:
        if wait:
            raise InputError("say which job to wait for, as in `wayside job status 1 --wait`")
        print((as_json if json else jobs_text)(client.jobs()))
        return
    job_id = _find(client, job)
    if wait:
        _follow(client, job_id, quietly=json)
    print((as_json if json else job_text)(client.job(job_id)))


@app.command()
def stop(job: Which, fleet: FleetFolder = FLEET) -> None:
    """End training. Devices go on serving the model that is in service."""
    from coordinator.api.client import Client

    client = Client(fleet)
    stopped = client.stop(_find(client, job))
    print(f"Stopped job {stopped.id} after {stopped.round} rounds. Devices serve version {stopped.served}.")


@app.command()
def rollback(
    job: Which,
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", min=0, help="[default: the one before]")
    ] = None,
    fleet: FleetFolder = FLEET,
) -> None:
    """Put an earlier promoted model back in service. A running job trains on from it."""
    from coordinator.api.client import Client

    client = Client(fleet)
    rolled = client.roll_back(_find(client, job), to)
    print(
        f"Job {rolled.id} now serves version {rolled.served}{'' if rolled.served else ', as it was submitted'}."
    )


@app.command()
def alert(
    job: Which,
    reason: Annotated[str, typer.Argument(metavar="REASON", help="As in 'A10 closed'.")],
    tags: Tags = None,
    districts: Annotated[list[str] | None, typer.Option("--district", help="Only devices here.")] = None,
    fleet: FleetFolder = FLEET,
) -> None:
    """Tell a job's devices of an event that is worth a round."""
    from coordinator.api.client import Client
    from coordinator.api.requests import Alarm

    client = Client(fleet)
    try:
        alarm = Alarm(reason=reason, tags=tuple(tags or ()), districts=tuple(districts or ()))
    except ValueError as error:
        raise InputError(str(error)) from None
    print(f"Alerted {client.alert(_find(client, job), alarm).devices} devices.")


def _find(client: "Client", job: str) -> int:
    """A name means the newest job that has it."""
    if job.isascii() and job.isdigit() and len(job) <= 10:
        return int(job)
    named = [one.id for one in client.jobs() if one.name == job]
    if not named:
        raise InputError(f"there is no job named {job!r}. `wayside job status` lists them")
    return named[-1]


def _follow(client: "Client", job_id: int, quietly: bool) -> None:
    """Outlasts a restart of the coordinator, as the job does."""
    from fleet_core.identity.https import Unreachable

    shown, over = None, False
    while not over:
        try:
            job = client.job(job_id, limit=1).job
            line, over = f"Round {job.round}: {job.waiting or job.state}", job.state != "running"
        except Unreachable as error:
            line = str(error)
        if line != shown and not quietly:
            print(shown := line, flush=True)
        time.sleep(0 if over else WATCH_S)
