"""The tables and maps of a map-matching report, from each method's scores."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from edge_agent.tasks.map_matching.scoring import Scores
from edge_agent.tasks.map_matching.streets import Streets
from edge_agent.tasks.map_matching.trips import Trip
from fleet_core.arrays import Indices
from wayside.report.drawing import OTHERS, OURS, Chart, draw
from wayside.report.findings import Findings, Table

LABELS = {
    "test": "Wayside (hybrid)",
    "hmm": "HMM, one operator",
    "seq2seq": "Seq2Seq, one operator",
    "deepmm": "DeepMM-style, one operator",
    "horizontal": "Horizontal only",
    "vertical": "Vertical only",
    "hmm_pooled": "HMM, both operators' records pooled",
    "untrained": "The same model, untrained",
    "unsplit": "The same model, all data in one place",
}
SIMULATED = "The towers, subscribers and trips are simulated. Only the roads are real."
SHOWN = {"A poor match": 0.1, "A typical match": 0.5, "A good match": 0.9}


def route_findings(
    streets: Streets, trips: Sequence[Trip], ours: Scores, baselines: Mapping[str, Scores], simulated: bool
) -> Findings:
    """`ours` scores `trips`. Real people's routes are not drawn, since a report is made to be passed on."""
    every = {"test": ours, **baselines}
    by_length = {name: scores.by_length() for name, scores in every.items()}
    tables = [
        Table(
            "Matching routes",
            ("Method", "Precision", "Recall", "F1", "CPU ms a trip"),
            [[LABELS.get(name, name), *scores.metrics().values()] for name, scores in every.items()],
            f"Shares of route length, as means over {len(trips):,} test trips of people unseen in training.",
        )
    ]
    bands = by_length["test"]
    columns = ("Method", *(f"{band} ({row['trips']:.0f} trips)" for band, row in bands.items()))
    for metric in ("f1", "precision", "recall"):
        rows: list[list[str | float | None]] = [
            [LABELS.get(name, name), *(table.get(band, {}).get(metric) for band in bands)]
            for name, table in by_length.items()
        ]
        tables.append(Table(f"{metric.capitalize()} by the true route's length", columns, rows))
    return Findings(
        test=ours.metrics(),
        baselines={name: scores.metrics() for name, scores in baselines.items()},
        tables=tables,
        charts=route_maps(streets, trips, ours) if simulated else [],
        details={"by_length": by_length, "simulated": simulated},
        notes=[
            SIMULATED if simulated else "Real people's routes are not drawn. `wayside match` writes them."
        ],
    )


def route_maps(streets: Streets, trips: Sequence[Trip], scores: Scores) -> list[Chart | None]:
    order, charts = np.argsort(scores.values[:, 2], kind="stable"), []
    for title, quantile in SHOWN.items():
        row = int(order[round(quantile * (len(order) - 1))])
        caption = (
            f"The test trip at the {100 * quantile:.0f}th percentile: F1 {scores.values[row, 2]:.2f} over "
            f"{scores.length_km[row]:.1f} km. Axes are in km."
        )
        charts.append(
            draw(title, partial(_map, streets, trips[row], scores.routes[row], caption), (5.6, 5.0))
        )
    return charts


def _map(streets: Streets, trip: Trip, matched: Indices, caption: str, axes: Axes) -> str:
    true, graph = streets.line(trip.truth.edges), streets.graph
    shown = np.concatenate([true, *(trace.xy for trace in trip.traces.values())])
    half = (np.ptp(shown, axis=0) / [1.34, 1]).max() / 2 * np.array([1.34, 1]) + 150
    corner = (shown.min(axis=0) + shown.max(axis=0)) / 2 - half
    inside = (np.abs(graph.points[:, :2] - corner - half) < half).all(axis=1)
    near = np.flatnonzero(np.logical_or.reduceat(inside, graph.first_point[:-1]) & streets.roads.forward)
    lines = [graph.points[graph.first_point[edge] : graph.first_point[edge + 1], :2] for edge in near]
    roads = np.concatenate([part for line in lines for part in (line, np.full((1, 2), np.nan))] or [true])
    axes.plot(*((roads - corner) / 1000).T, color="#c9cdd3", linewidth=0.5, rasterized=True)
    axes.figure.set_dpi(170)
    axes.plot(*((true - corner) / 1000).T, color="#f0b95e", linewidth=5, label="True route")
    if len(matched):
        axes.plot(*((streets.line(matched) - corner) / 1000).T, color=OURS, linewidth=1.6, label="Matched")
    for (operator, trace), colour, marker in zip(trip.traces.items(), OTHERS[2:], "^sv", strict=False):
        x, y = (np.unique(trace.xy, axis=0) - corner).T / 1000
        axes.scatter(x, y, s=14, color=colour, marker=marker, label=f"Cells of {operator}", zorder=3)
    axes.set(xlim=(0, half[0] / 500), ylim=(0, half[1] / 500), aspect="equal")
    axes.grid(False)
    return caption
