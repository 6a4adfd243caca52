"""Risk against utility for each protection, and for the one that `wayside protect` chooses, on MARC's weekly traces.

    python -m hwtests.studies.protection DATA_FOLDER/checkins_marc [--collection gowalla] [--plot FILE.png]

The published training weeks are each person's past, and each test week is a trace to be shared. The crowd comes from a
`places` job at default privacy. Risk is the share of test weeks whose owner `reidentifier` names.
"""

import tempfile
from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure

from edge_agent.intake.checkins import TEST, CheckinData, Checkins, read_checkins
from edge_agent.protection.files import decoys_from, positions
from edge_agent.protection.protections import PROTECTIONS, Protection, telling_points, utility
from edge_agent.protection.risk import Decoys
from edge_agent.protection.verdict import assess, lightest
from fleet_core.arrays import Doubles, Flags
from hwtests.studies.reidentifier import Week, name_owners
from wayside import load_simulation, simulate
from wayside.report.drawing import OTHERS, OURS

LIMITS = (0.5, 0.25, 0.1, 0.05)
FAMILIES = {  # with where each point's label goes
    "none": ("No protection", (0, 0)),
    "cells": ("Cells", (-28, 5)),
    "noise": ("Noise", (-28, 4)),
    "drop": ("Telling points dropped, also with noise", (5, -10)),
}


class Weeks:
    def __init__(self, checkins: Checkins) -> None:
        self.weeks: list[Week] = []
        self.pasts: list[Doubles] = []  # for each week: its owner's other training weeks
        owners, tested, places = [], [], positions(checkins.catalogue)
        for owner, visits in enumerate(checkins.people.values()):
            for trace in np.unique(visits.trace):
                week = visits.take(visits.trace == trace)
                self.weeks.append((places[week.place], week.local_s // 3600 % 168))
                self.pasts.append(places[visits.place[(visits.part != TEST) & (visits.trace != trace)]])
                owners.append(owner)
                tested.append(week.part[0] == TEST)
        self.owners, self.tested = np.array(owners), np.flatnonzero(tested)
        self.known = np.flatnonzero(np.logical_not(tested))
        self.telling = [
            telling_points(week[0], past) for week, past in zip(self.weeks, self.pasts, strict=True)
        ]

    def outcome(self, protection: Protection, rng: np.random.Generator) -> tuple[Flags, Doubles]:
        """For each test week: whether its owner is named, and its utility.

        Where points are dropped, the re-identifier trains both with them and without, and its better result counts.
        """
        blurred = [
            (protection.apply(points, telling, rng.random), hours)
            for (points, hours), telling in zip(self.weeks, self.telling, strict=True)
        ]
        trainings = [[blurred[n] for n in self.known]]
        if protection.drops:
            whole = [self.weeks[n] for n in self.known]
            trainings.append(
                [(protection.apply(at, np.zeros(len(at), bool), rng.random), on) for at, on in whole]
            )
        asked, truth = [blurred[n] for n in self.tested], self.owners[self.tested]
        named = max(
            (name_owners(one, self.owners[self.known], asked) == truth for one in trainings), key=np.sum
        )
        return named, np.array([utility(self.weeks[n][0], blurred[n][0]) for n in self.tested])


def fleet_decoys(data: Path, collection: str, checkins: Checkins, rng: np.random.Generator) -> Decoys:
    flags = {"task": "places", "data.paths": [str(data)], "data.collection": collection}
    with tempfile.TemporaryDirectory() as out:
        simulate(load_simulation(None, [], flags), Path(out))
        return decoys_from(checkins.catalogue, Path(out) / "artifact", rng)


def main(data: Path, collection: str = "nyc", plot: Path | None = None) -> None:
    """Prints two Markdown tables."""
    checkins = read_checkins(CheckinData(paths=(str(data),), collection=collection))
    rng, weeks, people = np.random.default_rng(0), Weeks(checkins), len(checkins.people)
    decoys = fleet_decoys(data, collection, checkins, rng)
    assessed = [assess(weeks.weeks[n][0], weeks.pasts[n], decoys, people, rng) for n in weeks.tested]
    outcomes = {protection: weeks.outcome(protection, rng) for protection in PROTECTIONS}
    fixed, chosen = {}, {}
    print(f"{people} people, {len(assessed):,} test weeks\n")
    print("| Protection | Utility | Re-identified | The device's estimate |\n|---|---|---|---|")
    for protection, (named, use) in outcomes.items():
        estimate = np.mean([one.risk for week in assessed for one in week if one.protection is protection])
        fixed[protection.name] = float(use.mean()), float(named.mean())
        print(f"| `{protection.name}` | {use.mean():.2f} | {named.mean():.1%} | {estimate:.1%} |")
    print(
        "\n| `--most-risk` | Weeks refused | Utility of the rest | Re-identified of the rest |\n|---|---|---|---|"
    )
    for limit in LIMITS:
        picks = [(n, one.protection) for n, week in enumerate(assessed) if (one := lightest(week, limit))]
        risk, kept = (float(np.mean([outcomes[pick][column][n] for n, pick in picks])) for column in (0, 1))
        chosen[limit] = kept, risk
        print(f"| {limit} | {1 - len(picks) / len(assessed):.0%} | {kept:.2f} | {risk:.1%} |")
    if plot:
        _draw(fixed, chosen).savefig(plot, dpi=110)


def _draw(fixed: dict[str, tuple[float, float]], chosen: dict[float, tuple[float, float]]) -> Figure:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Utility", ylabel="Share of weeks re-identified", xlim=(0, 1.08), ylim=(0, 1.05)
    )
    for (family, (label, offset)), colour in zip(FAMILIES.items(), OTHERS, strict=False):
        own = {name: at for name, at in fixed.items() if name.startswith(family)}
        axes.plot(*np.array(list(own.values())).T, "o-", color=colour, linewidth=1, label=label)
        for name, at in own.items():
            size = name.partition("-")[2]
            axes.annotate(size, at, xytext=offset, textcoords="offset points", color=colour, fontsize=8)
    axes.plot(
        *np.array(list(chosen.values())).T, "s-", color=OURS, label="Chosen for each week, unless refused"
    )
    for limit, at in chosen.items():
        axes.annotate(
            f"limit {limit}", at, xytext=(6, -6), textcoords="offset points", color=OURS, fontsize=8
        )
    axes.legend(loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    typer.run(main)
