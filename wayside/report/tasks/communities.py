"""What the report of `communities` adds: the communities on a map, and agreement with the central run."""

import math
from functools import partial

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle
from scipy.special import comb

from edge_agent.tasks.communities.examples import shares_of
from edge_agent.tasks.communities.grid import Grid
from edge_agent.training.engine import Engine
from fleet_core.arrays import Doubles, Floats, Indices
from wayside.report.drawing import draw
from wayside.report.findings import Findings, Table
from wayside.simulation.people.outcome import Outcome

MOST_DOTS = 3000
COLUMNS = ("Community", "Share of people", "Cells with 80% of its visits", "Middle of its busiest cell")


def adjusted_rand(one: Indices, other: Indices) -> float:
    """Of two labellings (Hubert and Arabie 1985): 1 if they group alike, and 0 on average by chance."""
    table = np.zeros((one.max() + 1, other.max() + 1))
    np.add.at(table, (one, other), 1)
    both, first, second = (comb(counts, 2).sum() for counts in (table, table.sum(axis=1), table.sum(axis=0)))
    chance, best = first * second / max(comb(len(one), 2), 1), (first + second) / 2
    return float((both - chance) / (best - chance)) if best > chance else 1.0


def findings(outcome: Outcome) -> Findings:
    artifact, engine = outcome.artifact, Engine(outcome.artifact)
    profiles, sizes = (
        artifact.weights[span.place].reshape(span.shape) for span in artifact.manifest.spans[:2]
    )
    grid = Grid.parse(str(artifact.manifest.settings["grid"]))
    maps, heat = (
        shares_of(profiles[:, -len(grid) :]),
        np.concatenate([one.disclosed for one in outcome.people]),
    )

    def labels(weights: Floats) -> Indices:
        return np.asarray(engine.predict(weights, {"heat": heat})[:, : len(sizes)].argmax(axis=1))

    test = {}
    if outcome.central:
        test["adjusted_rand"] = adjusted_rand(labels(artifact.weights), labels(outcome.central.weights))
    catalogue = outcome.dataset.public.catalogue
    places = np.stack([catalogue.latitude, catalogue.longitude], axis=1)
    places = places[((grid.boxes.min((0, 1)) <= places) & (places <= grid.boxes.max((0, 1)))).all(axis=1)]
    rows = [
        (
            n + 1,
            float(sizes[n]),
            _cells_holding(own, 0.8),
            "{:.4f}, {:.4f}".format(*grid.boxes[own.argmax()].mean(0)),
        )
        for n, own in enumerate(maps)
    ]
    plot = partial(_plot_map, grid=grid, visits=maps * sizes.clip(0)[:, None], places=places)
    off_map = len(outcome.people) - len(heat)
    return Findings(
        test=test,
        tables=[
            Table("Communities", COLUMNS, rows, "From the model alone, so they carry the job's privacy.")
        ],
        charts=[draw("Communities on the map", plot, (5.6, 5.6))],
        details={"cells": grid.boxes.reshape(-1, 4).tolist(), "sizes": sizes.tolist(), "maps": maps.tolist()},
        notes=[f"People with no training check-in on the map are in no community: {off_map:,}."]
        * bool(off_map),
    )


def _cells_holding(shares: Floats, part: float) -> int:
    return min(int(np.searchsorted(np.sort(shares)[::-1].cumsum(), part)) + 1, len(shares))


def _plot_map(axes: Axes, grid: Grid, visits: Floats, places: Doubles) -> str:
    """`visits` is (communities, cells)."""
    palette = matplotlib.colormaps["tab10" if len(visits) <= 10 else "tab20"]
    colours = palette(np.arange(len(visits)) % palette.N)
    faces = colours[visits.argmax(axis=0)]
    faces[:, 3] = 0.15 + 0.65 * visits.max(axis=0) / (visits.sum(axis=0) + 1e-12)
    boxes = [Rectangle(low[::-1], *(high - low)[::-1]) for low, high in grid.boxes]
    axes.add_collection(PatchCollection(boxes, facecolors=faces, edgecolors="white", linewidths=0.5))
    dots = places[:: math.ceil(len(places) / MOST_DOTS)]
    axes.plot(dots[:, 1], dots[:, 0], ".", color="#222222", markersize=2.2, alpha=0.55, markeredgewidth=0)
    for number, colour in enumerate(colours):
        axes.plot([], [], "s", color=colour, label=f"Community {number + 1}")
    low, high = np.quantile(places, [0.03, 0.97], axis=0)
    low, high = low - 0.05 * (high - low) - 1e-3, high + 0.05 * (high - low) + 1e-3
    axes.set(xlim=(low[1], high[1]), ylim=(low[0], high[0]), xlabel="Longitude", ylabel="Latitude")
    axes.set_aspect(1 / math.cos(math.radians((low[0] + high[0]) / 2)))
    axes.locator_params(nbins=5)
    axes.grid(False)
    return (
        "Each cell has the colour of the community that visits it most, stronger the more it is theirs alone. "
        "Dots are places. The view leaves out the outermost ones."
    )
