"""Shows a simulation's progress and its result at the terminal."""

import time
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from coordinator.rounds.events import Finished, JobEvent, RoundClosed, TrialClosed
from wayside.simulation.settings import Simulation


def run_with_progress(
    simulation: Simulation,
    out: Path,
    predictions: Path | None,
    simulated_data: bool = False,
    ray: str | None = None,
) -> None:
    started = time.monotonic()
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=4
    ) as bar:
        streamed = simulation.stream.enabled  # its rounds go on for as long as the data does
        task = bar.add_task("Starting", total=None if streamed else simulation.rounds + 1)
        of_all = "" if streamed else f" of {simulation.rounds}"

        def watch(news: str | JobEvent) -> None:
            match news:
                case str():
                    bar.update(task, description=news)
                case RoundClosed():
                    bar.update(task, description=f"Round {news.round}{of_all}", completed=news.round)
                case TrialClosed():
                    verdict = "promoted" if news.promoted else "held back"
                    gain = "too few voted" if news.gain is None else f"median vote {news.gain:+.1%}"
                    console.print(f"Round {news.round}{of_all}: candidate {verdict} ({gain})")
                case Finished():
                    bar.update(task, description="Scoring the test part")

        from wayside.simulation.run import simulate

        report = simulate(simulation, out, predictions, watch, simulated_data, started, ray=ray)

    for note in report.notes:
        print(note)
    print(
        f"{report.headline()}{' on simulated data' if report.simulated_data else ''}. "
        f"Devices: {report.devices}, rounds: {report.rounds}, "
        f"{report.seconds:.0f} s, {report.bytes_up / 1e6:.1f} MB up and {report.bytes_down / 1e6:.1f} MB down."
    )
    print(f"Report: {out / 'report.html'}")
