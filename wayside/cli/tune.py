"""`wayside tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleet_core.errors import InputError
from wayside.cli.options import Overrides
from wayside.cli.simulate import Data, Devices, Graph, Model

if TYPE_CHECKING:
    from wayside.tuning.jobs import Given

TRIALS, SEEDS = 30, 3


def tune(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where results go. Runs kept there are not made again.")
    ],
    job: Annotated[
        Path | None, typer.Argument(metavar="[JOB.toml]", help="Settings to start from. Flags override them.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="What to train.  [default: traffic]")] = None,
    data: Data = None,
    graph: Graph = None,
    devices: Devices = None,
    model: Model = None,
    overrides: Overrides = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=LOW..HIGH", help="Search this setting, or KEY=A,B,C. May be repeated."),
    ] = None,
    trials: Annotated[
        int | None,
        typer.Option(min=1, max=2000, metavar="N", help=f"In all, with kept ones.  [default: {TRIALS}]"),
    ] = None,
    compare: Annotated[
        bool,
        typer.Option("--compare", help="Compare the traffic models and ablations, in place of a search."),
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="ROW,...", help="With --compare: run just these rows, or none."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=100, metavar="N", help=f"With --compare.  [default: {SEEDS}]")
    ] = None,
    docs: Annotated[
        Path | None, typer.Option(metavar="PAGE.md", help="With --compare: put the tables into this page.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Spread runs over a Ray cluster.")
    ] = None,
) -> None:
    """Search for the best trade of error, bytes and privacy, or compare the traffic models."""
    from wayside.tuning.jobs import Given

    if compare and (vary or trials):
        raise InputError("--vary and --trials are for a search. Leave them out, or leave out --compare")
    if not compare and (only or seeds or docs):
        raise InputError("--only, --seeds and --docs are for the comparison. Add --compare")
    flags = {
        "task": task,
        "data.paths": data or None,
        "data.graph": graph,
        "devices": devices,
        "model": model,
    }
    given = Given(job, overrides or (), flags)
    if compare:
        names = [name.strip().lower() for listed in only or () for name in listed.split(",") if name.strip()]
        _compare(given, names, seeds or SEEDS, out, docs, ray)
    else:
        _search(given, vary or [], trials or TRIALS, out, ray)


def _search(given: "Given", varied: list[str], trials: int, out: Path, ray: str | None) -> None:
    from wayside.tuning import page
    from wayside.tuning.executors import open_executor
    from wayside.tuning.runs import Run
    from wayside.tuning.search import UNCOVERED, search
    from wayside.tuning.space import search_space

    def watch(run: Run) -> None:
        typer.echo(f"Trial {run.number} of {trials}: {page.describe(run)}", err=True)

    if given.path and given.path.resolve() == (out / page.JOB).resolve():
        raise InputError(f"{given.path}: the chosen job would be written over it. Give --out another folder")
    given.load()
    space = search_space(given, varied)
    typer.echo(UNCOVERED, err=True)
    with open_executor(ray) as executor:
        findings = search(given, space, trials, out, executor, watch)
    page.publish(given, findings, out)
    print(f"As given: {page.describe(findings.runs[0])}.")
    print(
        f"Chosen, trial {findings.chosen.number} of {len(findings.runs)}: {page.describe(findings.chosen)}."
    )
    print(f"The front of {len(findings.front)}: {out / page.PAGE}\nJob file: {out / page.JOB}")


def _compare(
    given: "Given", only: list[str], seeds: int, out: Path, docs: Path | None, ray: str | None
) -> None:
    from wayside.tuning import table
    from wayside.tuning.compare import Comparison
    from wayside.tuning.executors import open_executor
    from wayside.tuning.rows import Row
    from wayside.tuning.runs import Figures

    def watch(row: Row, seed: int, result: Figures | str) -> None:
        news = result if isinstance(result, str) else f"validation error {result.validation:.4g}"
        typer.echo(f"{row.name}, seed {seed}: {news}", err=True)

    if docs:
        table.around_table(docs)
    comparison = Comparison(given, seeds, out)
    pending = comparison.pending(only)
    typer.echo(f"Runs to make: {len(pending)}", err=True)
    with open_executor(ray) as executor:
        refused = comparison.run(pending, executor, watch)
    tables = comparison.publish()
    print(tables, end="")
    if refused:
        raise InputError(f"{', '.join(refused)} did not run: {next(iter(refused.values()))}")
    if docs:
        table.write_into(docs, tables)
