"""Error and quarantines under each attack, through the real `simulate`: `python -m hwtests.studies.attacks`."""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from wayside import load_simulation, simulate
from wayside.report.summary import Report

# Readings, graph and first day, under WAYSIDE_DATA.
DATA = {
    "los_loop": ("los_speed.csv.xz", "los_adj.csv", "2012-03-01"),
    "pemsd7m": ("V_228_first34days.csv.xz", "W_228.csv.xz", "2012-05-01"),
}
ATTACKS = [
    *("nan", "scale", "collude", "flip", "alie", "collude-fill", "intermittent", "backdoor"),
    *("garbage", "false-shares", "drop", "votes", "miscalibrated", "stuck"),
]
HEADING = (
    "| Attack | Defence | As served | Shared model | Newest model | Hostile quarantined, round 20 / end "
    "| Honest quarantined, ever / end | Backdoor |\n|---|---|---|---|---|---|---|---|"
)
BY_ROUND = 20


def main(
    attack: Annotated[
        list[str] | None, typer.Option(help="Repeat for several; `none` for a clean run only.")
    ] = None,
    data: str = "los_loop",
    devices: int = 100,
    hostile: float = 0.2,
    undefended: Annotated[bool, typer.Option(help="Also run each attack with trust.screen=false.")] = True,
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE")] = None,
) -> None:
    """Needs WAYSIDE_DATA. Prints a Markdown table of MAE in mph, with each figure's change from the clean run."""
    fixed = [f"devices={devices}", *(overrides or [])]
    print(HEADING)
    clean = _run(
        data, [*fixed, "faults.attack=backdoor"]
    )  # with no attacker, to see what the trigger does anyway
    print(_row("none", clean, clean), flush=True)
    attacks = [name for name in attack or ATTACKS if name != "none"]
    for screen in ("true", "false") if undefended else ("true",):
        for name in attacks:
            report = _run(
                data, [*fixed, f"faults.hostile={hostile}", f"faults.attack={name}", f"trust.screen={screen}"]
            )
            print(_row(name, report, clean), flush=True)


def _run(data: str, overrides: list[str]) -> Report:
    folder, (readings, graph, start) = Path(os.environ["WAYSIDE_DATA"]) / data, DATA[data]
    flags = {"data.paths": str(folder / readings), "data.graph": str(folder / graph)}
    simulation = load_simulation(
        None, [f"data.start={start}", "data.step=5min", "model=traffic-mlp", *overrides], flags
    )
    with tempfile.TemporaryDirectory() as out:
        return simulate(simulation, Path(out))


def _errors(report: Report) -> tuple[float, float, float]:
    """Test MAE as served and of the shared model in service; validation MAE of the last version, promoted or not."""
    return (
        report.test["mae"],
        report.test_shared_model["mae"],
        report.learning_curve[max(report.learning_curve)],
    )


def _row(attack: str, report: Report, clean: Report) -> str:
    pairs = zip(_errors(report), _errors(clean), strict=True)
    errors = [
        f"{ours:.4g} ({ours / usual - 1:+.1%})" if ours < 10 * usual else f"{ours:.2g}"
        for ours, usual in pairs
    ]
    hostile, last = set(report.hostile), set(report.quarantined)
    early = report.history[:BY_ROUND][-1].quarantined.keys()
    ever = {name for closed in report.history for name in closed.quarantined}
    cells = [
        attack,
        "on" if report.settings["trust"]["screen"] else "off",
        *errors,
        f"{len(hostile & early)} / {len(hostile & last)} of {len(hostile)}",
        f"{len(ever - hostile)} / {len(last - hostile)}",
        "" if report.backdoor_success is None else f"{report.backdoor_success:.1%}",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    typer.run(main)
