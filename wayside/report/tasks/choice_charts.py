"""A choice report's charts: the embeddings, and how people's own tastes differ."""

from functools import partial
from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes

from edge_agent.tasks.choice.layout import Layout, layout_of
from fleet_core.arrays import Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.estimation import estimates
from wayside.report.drawing import ALARM, OTHERS, OURS, PLAIN, Chart, draw
from wayside.simulation.people.outcome import Outcome

MOST_ROWS = 24
Embeddings = dict[str, dict[str, dict[str, float]]]
"""By trait, category and alternative."""


def places_of(layout: Layout) -> dict[str, slice]:
    """Each trait's columns among the one-hot inputs."""
    ends = accumulate(len(one.categories) for one in layout.traits)
    return {
        one.name: slice(end - len(one.categories), end) for one, end in zip(layout.traits, ends, strict=True)
    }


def embeddings_of(weights: Floats, manifest: Manifest) -> Embeddings:
    """What each category adds to each alternative's utility, about their mean. Empty for a model without any."""
    spans, layout = {span.name: span for span in manifest.spans}, layout_of(manifest)
    if "term.embedding" not in spans:
        return {}
    table = weights[spans["term.embedding"].place].reshape(-1, len(layout.alternatives)).astype(np.float64)
    table -= table.mean(1, keepdims=True)
    strengths = np.exp(weights[spans["term.log_weights"].place])
    return {
        trait.name: {
            category: dict(zip(layout.alternatives, row.round(4).tolist(), strict=True))
            for category, row in zip(trait.categories, strength * table[place], strict=True)
        }
        for trait, place, strength in zip(layout.traits, places_of(layout).values(), strengths, strict=True)
    }


def charts(outcome: Outcome, layout: Layout, embeddings: Embeddings) -> list[Chart | None]:
    return [
        draw("Embeddings", partial(_plot_embeddings, embeddings=embeddings, layout=layout), (5.6, 5.6)),
        draw("People's own tastes", partial(_plot_tastes, outcome=outcome, layout=layout)),
    ]


def _plot_embeddings(axes: Axes, embeddings: Embeddings, layout: Layout) -> str:
    rows = {
        f"{trait[:16]} = {category[:12]}": list(values.values())
        for trait, categories in embeddings.items()
        for category, values in categories.items()
    }
    if not rows:
        return ""
    strongest = set(sorted(rows, key=lambda name: -np.ptp(rows[name]))[:MOST_ROWS])
    names = [name for name in rows if name in strongest]
    for number, alternative in enumerate(layout.alternatives):
        colour, marker = (OURS, *OTHERS[1:])[number % len(OTHERS)], "osD^v"[number // len(OTHERS)]
        axes.plot(
            [rows[name][number] for name in names], range(len(names)), marker, color=colour, label=alternative
        )
    axes.axvline(0, color=PLAIN, linewidth=1)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set(xlabel="Utility added", ylim=(len(names) - 0.5, -0.5))
    axes.set_position((0.3, 0.1, 0.67, 0.81))
    return f"The {len(names)} strongest of {len(rows)} categories; report.json has all. Rare ones rest on few people."


def _plot_tastes(axes: Axes, outcome: Outcome, layout: Layout) -> str:
    count, own = len(layout.attributes), np.stack([person.disclosed.own for person in outcome.people])
    shared = estimates(outcome.artifact.weights, outcome.artifact.manifest)[0][-count:]
    tastes = shared + own[:, -1 - count : -1] / (1 + own[:, -1:]).clip(0.1)
    names = [one.name[:14] for one in layout.attributes]
    axes.boxplot(
        tastes,
        orientation="horizontal",
        tick_labels=names,
        whis=(5, 95),
        showfliers=False,
        medianprops={"color": OURS},
    )
    axes.plot(shared, np.arange(1, count + 1), "D", color=ALARM, label="Shared coefficient")
    axes.set(xlabel="Coefficient, on the shared model's scale", ylim=(count + 0.5, 0.5))
    axes.set_position((0.2, 0.15, 0.77, 0.71))
    return "Quartiles, and the 5th to 95th percentile. Only a simulation sees these: they never leave a real device."
