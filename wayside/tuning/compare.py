"""Runs the traffic models and their ablations over several seeds, and keeps each run."""

import difflib
from collections.abc import Callable, Sequence
from pathlib import Path

from fleet_core.errors import InputError
from fleet_core.job.spec import TRAFFIC
from wayside.simulation.output import staged
from wayside.simulation.settings import Simulation
from wayside.tuning import table
from wayside.tuning.executors import Executor
from wayside.tuning.jobs import Given, job_digest, job_file
from wayside.tuning.rows import PEERS, ROWS, Row
from wayside.tuning.runs import Figures, Run, Shelf

MARKDOWN, FIGURES = "comparison.md", "comparison.json"


class Comparison:
    def __init__(self, given: Given, seeds: int, out: Path, rows: Sequence[Row] = ROWS) -> None:
        """A model that the job names and no row has gets a row of its own."""
        job = given.load()
        if job.task != TRAFFIC:
            raise InputError(
                f"--compare is for traffic. For {job.task}, give `wayside simulate` --set seeds=3"
            )
        self.rows = list(rows)
        if job.model not in ("default", *(row.model for row in rows)):
            self.rows.insert(0, Row("own", Path(job.model).name, job.model, against=PEERS))
        self._given, self._out = given, out
        self._seeds = range(job.seed, job.seed + seeds)
        self._names = {(row, seed): self._name(row, seed) for seed in self._seeds for row in self.rows}
        self._shelf = Shelf(out / "runs")

    def pending(self, only: Sequence[str] = ()) -> list[tuple[Row, int]]:
        """Seed by seed, so that a comparison that is cut short has something in every row."""
        known = [row.name for row in self.rows]
        for name in only:
            if name not in (*known, "none"):
                nearest = difflib.get_close_matches(name, known, n=len(known), cutoff=0)
                raise InputError(f"--only {name}: no such row. Choose from {', '.join(nearest)}")
        return [
            (row, seed)
            for (row, seed), name in self._names.items()
            if (not only or row.name in only) and not (name and self._shelf.get(name))
        ]

    def run(
        self,
        pending: Sequence[tuple[Row, int]],
        executor: Executor,
        watch: Callable[[Row, int, Figures | str], None],
    ) -> dict[str, str]:
        """Returns the rows that were refused, with the reasons. One of them does not stop the others."""
        refused: dict[str, str] = {}
        for row, seed in pending:
            try:
                self._load(row, seed)
            except InputError as error:
                refused[row.name] = str(error)
        jobs = ((place, job_file(self._load(*place))) for place in pending if place[0].name not in refused)
        for (row, seed), result in executor.run(jobs, with_test=True):
            if isinstance(result, str):
                refused[row.name] = result
            else:
                self._shelf.put(self._names[row, seed], Run(number=seed, figures=result))
            watch(row, seed, result)
        return refused

    def publish(self) -> str:
        """Writes the tables of every finished run, and returns them as Markdown."""
        results: table.Results = {}
        for row in self.rows:
            for seed in self._seeds:
                name = self._names[row, seed]
                if name and (run := self._shelf.get(name)) and run.figures:
                    results.setdefault(row, {})[seed] = run.figures
        text = table.markdown(results)
        with staged(self._out) as stage:
            (stage / MARKDOWN).write_text(text, encoding="utf-8")
            (stage / FIGURES).write_bytes(table.as_json(results))
        return text

    def _load(self, row: Row, seed: int) -> Simulation:
        flags = {"model": row.model, "seed": seed} | ({"devices": row.devices} if row.devices else {})
        return self._given.load(under=row.settings, over=["baselines=[]"], flags=flags)

    def _name(self, row: Row, seed: int) -> str:
        """Empty if the row's settings clash with the user's."""
        try:
            simulation = self._load(row, seed)
        except InputError:
            return ""
        return job_digest(simulation)
