"""The report of map matching by operators, middle servers and a cloud."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from edge_agent.tasks.map_matching.scoring import Scores
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Trip
from edge_agent.vertical.party import Summary
from fleet_core.vertical.plan import Terms
from wayside.report.cells import cell
from wayside.report.findings import Table
from wayside.report.page import render
from wayside.report.summary import PrivacyReport, Report, figure
from wayside.report.tasks.map_matching_parts import LABELS, route_findings
from wayside.simulation.occasion import Occasion
from wayside.simulation.settings import Simulation
from wayside.simulation.vertical.parties import Trained

SUMS = {"bgv": "BGV encryption", "masks": "one-time masks"}
UNCOVERED = (
    "Operators learn which subscribers they share. A middle server holds the true routes and sees each pair's "
    "summed feature map, which is the person's track. Operators get exact gradients for their own subscribers, "
    "which point toward the true route. No epsilon covers those, or the scores on this page."
)


@dataclass(frozen=True)
class Results:
    trained: Trained  # with the first seed
    streets: Streets
    tests: Sequence[Trip]
    seeds: Sequence[Scores]
    validation: Scores | None
    baselines: Mapping[str, Scores]
    simulated: bool


class MatchingReport(Report, frozen=True, kw_only=True):
    people: int  # who were trained on
    parties: list[Summary]
    f1_by_seed: list[float]
    details: dict[str, Any]

    def headline(self) -> str:
        beside = "; ".join(f"{LABELS[name]}: {figure(own['f1'])}" for name, own in self.baselines.items())
        return f"Test F1 {figure(self.test['f1'])}{f' ({beside})' if beside else ''}"


def compose(
    simulation: Simulation, results: Results, occasion: Occasion, notes: Sequence[str]
) -> tuple[MatchingReport, str]:
    trained, terms, parties = (
        results.trained,
        results.trained.plan.terms,
        list(results.trained.summaries.values()),
    )
    found = route_findings(
        results.streets, results.tests, results.seeds[0], results.baselines, results.simulated
    )
    manifest, middles = trained.plan.artifact.manifest, [one for one in parties if one.role == "middle"]
    report = MatchingReport(
        task=simulation.task,
        model=manifest.name,
        simulated_data=results.simulated,
        devices=len(parties),
        rounds=simulation.rounds,
        seconds=occasion.seconds,
        shared_weights=manifest.shared,
        bytes_up=trained.bytes_up,
        bytes_down=trained.bytes_down,
        bytes_float32=2 * 4 * manifest.shared * sum(one.steps for one in parties),
        test=dict(found.test),
        test_shared_model=dict(found.test),
        baselines={name: dict(metrics) for name, metrics in found.baselines.items()},
        validation=1 - results.validation.metrics()["f1"] if results.validation else None,
        learning_curve={},
        privacy=_privacy(terms, parties),
        served_version=middles[0].steps,
        hostile=[],
        quarantined=[],
        quarantine_reasons={},
        declined={},
        dropped_messages=dict(trained.dropped),
        notes=list(dict.fromkeys([*notes, *(note for one in parties for note in one.notes), *found.notes])),
        history=[],
        trials=[],
        settings=msgspec.to_builtins(simulation),
        people=sum(one.people for one in middles),
        parties=parties,
        f1_by_seed=[scores.metrics()["f1"] for scores in results.seeds],
        details=dict(found.details),
    )
    roster = Table(
        "Parties",
        ("Party", "Role", "People", "With two cards", "Steps", "CPU seconds"),
        [_row(one) for one in parties],
        "An operator's people are all its subscribers, and a middle server's are those that it trained on.",
    )
    charts = filter(None, found.charts)
    return report, render("map_matching.html.jinja", report, tables=[*found.tables, roster], charts=charts)


def write_routes(results: Results, path: Path) -> None:
    """A row for each test trip, with its matched route as WKT."""
    scores, roads = results.seeds[0], results.streets.roads
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("person,trip,precision,recall,f1,geometry\n")
        for trip, edges, values in zip(results.tests, scores.routes, scores.values, strict=True):
            points = ", ".join(
                f"{lon:.6f} {lat:.6f}" for lat, lon in (roads.line(edges) if len(edges) else ())
            )
            line = f'"LINESTRING ({points})"' if points else ""
            file.write(
                ",".join([cell(trip.person), cell(trip.name), *(f"{x:.4f}" for x in values), line]) + "\n"
            )


def _row(one: Summary) -> list[str | int | float | None]:
    counts = [None] * 3 if one.role == "cloud" else [one.people, one.shared_people, one.steps]
    return [one.name, one.role, *counts, round(one.cpu_s)]


def _privacy(terms: Terms, parties: Sequence[Summary]) -> PrivacyReport:
    privacy, spent = terms.job.privacy, [one.epsilon for one in parties if one.epsilon is not None]
    noise = (
        "Each person's gradient is clipped, and every sender adds noise of its own, so the trained model and "
        "every sum of models are differentially private for each person."
        if spent
        else "Noise is off, so nothing bounds what the model or a sum of models tells about a person."
    )
    hides = f"Records stay with their operator. Sums travel under {SUMS[terms.sums]}, and whoever adds has no key."
    epsilon, delta = (max(spent), privacy.delta) if spent else (None, None)
    return PrivacyReport(privacy.mode, True, "person", epsilon, delta, f"{hides} {noise} {UNCOVERED}")
