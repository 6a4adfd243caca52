"""Coefficients and values of time, from a choice model's weights alone. So they are also a live fleet's to read."""

import math
from dataclasses import dataclass

import numpy as np

from edge_agent.tasks.choice.layout import Layout, layout_of
from edge_agent.tasks.choice.settings import ChoiceData
from fleet_core.arrays import Floats
from fleet_core.artifact.manifest import Manifest
from fleet_core.estimation import MOST_VARIANCE, estimates
from fleet_core.job.spec import Privacy
from wayside.report.findings import Table

PER_HOUR = {"s": 3600, "min": 60, "h": 1}
UNDETERMINED = MOST_VARIANCE / 25  # a variance; the bound may be spread over that many coefficients


@dataclass(frozen=True)
class Estimate:
    """An error is None where the data do not determine the estimate."""

    estimate: float
    standard_error: float | None
    robust_standard_error: float | None


def coefficients_of(weights: Floats, manifest: Manifest) -> dict[str, Estimate]:
    """Named as Biogeme's examples name them. An attribute's coefficient is for one `scale` of it."""
    values, *covariances = estimates(weights, manifest)
    known = np.diag(covariances[0]) < UNDETERMINED
    return {
        name: Estimate(
            float(values[n]), *(math.sqrt(max(one[n, n], 0)) if known[n] else None for one in covariances)
        )
        for n, name in enumerate(_scales(layout_of(manifest)))
    }


def values_of_time(weights: Floats, manifest: Manifest, settings: ChoiceData) -> dict[str, Estimate]:
    """In the cost's unit for each hour, with errors by the delta method."""
    layout, (values, *covariances) = layout_of(manifest), estimates(weights, manifest)
    places = {one.name: len(layout.alternatives) - 1 + n for n, one in enumerate(layout.attributes)}
    scales, cost = list(_scales(layout).values()), places.get(settings.cost or "cost")
    found = {}
    for name in settings.times or ("time",):
        if cost is None or not values[cost] or (time := places.get(name)) is None:
            continue
        unit = PER_HOUR[settings.time_unit or "min"] * scales[cost] / scales[time]
        slope = np.zeros_like(values)
        slope[time] += unit / values[cost]
        slope[cost] -= unit * values[time] / values[cost] ** 2
        known = max(covariances[0][time, time], covariances[0][cost, cost]) < UNDETERMINED
        errors = (math.sqrt(max(slope @ one @ slope, 0)) if known else None for one in covariances)
        found[name] = Estimate(float(unit * values[time] / values[cost]), *errors)
    return found


def coefficients_table(
    ours: dict[str, Estimate], central: dict[str, Estimate], layout: Layout, privacy: Privacy
) -> Table:
    rows = []
    for (name, one), scale in zip(ours.items(), _scales(layout).values(), strict=True):
        ratio = f"{one.estimate / one.robust_standard_error:.1f}" if one.robust_standard_error else ""
        rows.append(
            (
                name + (f" (per {scale:g})" if scale != 1 else ""),
                *_cells(one, 4),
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
        [(name, *_cells(one, 2), *_beside(central.get(name), 2)) for name, one in ours.items()],
        "In the unit of the cost. Times are read as minutes unless data.time_unit or a preset says otherwise.",
    )


def _scales(layout: Layout) -> dict[str, float]:
    constants = {
        f"ASC_{name.upper()}": 1.0 for n, name in enumerate(layout.alternatives) if n != layout.reference
    }
    return constants | {f"B_{one.name.upper()}": one.scale for one in layout.attributes}


def _cells(one: Estimate, digits: int) -> list[str]:
    numbers = (one.estimate, one.standard_error, one.robust_standard_error)
    return ["undetermined" if number is None else f"{number:,.{digits}f}" for number in numbers]


def _beside(one: Estimate | None, digits: int) -> list[str]:
    return _cells(one, digits)[:2] if one else []
