"""Tables of coefficients and values of time, from a choice model's weights alone."""

import math

import numpy as np

from edge_agent.tasks.choice.layout import Layout, layout_of
from edge_agent.tasks.choice.settings import ChoiceData
from fleet_core.arrays import Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.estimation import UNDETERMINED, Estimate, estimates
from fleet_core.job.spec import Privacy
from wayside.report.findings import Table

PER_HOUR = {"s": 3600, "min": 60, "h": 1}


def values_of_time(weights: Floats, manifest: Manifest, settings: ChoiceData) -> dict[str, Estimate]:
    """In the cost's unit for each hour, with errors by the delta method."""
    layout, (values, *covariances) = layout_of(manifest), estimates(weights, manifest)
    places = {one.name: len(layout.alternatives) - 1 + n for n, one in enumerate(layout.attributes)}
    scales, cost = list(layout.coefficients.values()), places.get(settings.cost or "cost")
    found = {}
    for name in settings.times or ("time",):
        if cost is None or not values[cost] or (time := places.get(name)) is None:
            continue
        unit = PER_HOUR[settings.time_unit or "min"] * scales[cost] / scales[time]
        slope = np.zeros_like(values)
        slope[time] += unit / values[cost]
        slope[cost] -= unit * values[time] / values[cost] ** 2
        known = max(covariances[0][time, time], covariances[0][cost, cost]) < UNDETERMINED
        errors = (math.sqrt(max(float(slope @ one @ slope), 0)) if known else None for one in covariances)
        found[name] = Estimate(float(unit * values[time] / values[cost]), *errors)
    return found


def coefficients_table(
    ours: dict[str, Estimate], central: dict[str, Estimate], layout: Layout, privacy: Privacy
) -> Table:
    rows = []
    for (name, one), scale in zip(ours.items(), layout.coefficients.values(), strict=True):
        ratio = f"{one.estimate / one.robust_standard_error:.1f}" if one.robust_standard_error else ""
        rows.append(
            (
                name + (f" (per {scale:g})" if scale != 1 else ""),
                *one.cells(4),
                ratio,
                *_beside(central.get(name), 4),
            )
        )
    caption = (
        f"Constants are relative to {layout.alternatives[layout.reference]}. The errors come from the rounds' own "
        "secure sums, as in a live fleet. Robust errors allow for one device's choices being alike."
    )
    if privacy.noised:
        caption += (
            " Both include the privacy noise, and are rough. Each person's pull is clipped, so unusual people count "
            "for less than in maximum likelihood; the errors do not cover that difference."
        )
    if layout.traits:
        caption += " They take the learned term as given, and it shares the constants' work."
    columns = (
        "",
        "Estimate",
        "Std. error",
        "Robust error",
        "Robust t",
        "All data in one place",
        "Its std. error",
    )
    return Table("Coefficients", columns[: 7 if central else 5], rows, caption)


def values_table(ours: dict[str, Estimate], central: dict[str, Estimate]) -> Table:
    return Table(
        "Value of time",
        ("", "For each hour", "Std. error", "Robust error", "All data in one place", "Its std. error")[
            : 6 if central else 4
        ],
        [(name, *one.cells(2), *_beside(central.get(name), 2)) for name, one in ours.items()],
        "In the unit of the cost. Times are read as minutes unless data.time_unit or a preset says otherwise.",
    )


def _beside(one: Estimate | None, digits: int) -> list[str]:
    return one.cells(digits)[:2] if one else []
