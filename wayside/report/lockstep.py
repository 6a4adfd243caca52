"""What a report says of lockstep groups: what the members exchanged, and which links between them mattered."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from edge_agent.lockstep.group import Usage
from wayside.report.drawing import Chart, draw
from wayside.simulation.traffic.links import Links

SHOWN_LINKS = 3


def summarize(usages: Sequence[Usage], links: Links | None) -> dict[str, Any]:
    """For report.json. Round trips are one device's; the rest are the fleet's totals."""
    totals: dict[str, Any] = {
        field.name: sum(getattr(one, field.name) for one in usages) for field in dataclasses.fields(Usage)
    }
    totals["round_trips"] = max(one.round_trips for one in usages)
    if links:
        totals["links"] = {
            "blocks": links.blocks,
            "rise": links.rise.tolist(),
            "rise_alone": links.rise_alone,
        }
    return totals


def draw_links(links: Links, summary: dict[str, Any]) -> Chart | None:
    return draw("Which links between devices matter", partial(_plot, links, summary))


def _plot(links: Links, summary: dict[str, Any], axes: Axes) -> str:
    names = [f"{one[0] + 1}" if len(one) == 1 else f"{one[0] + 1}-{one[-1] + 1}" for one in links.blocks]
    others = np.where(np.eye(len(names), dtype=bool), np.nan, 100 * links.rise)
    reach = max(float(np.nanmax(np.abs(others))), 0.1)
    axes.imshow(others, cmap="RdBu_r", vmin=-1.6 * reach, vmax=1.6 * reach, aspect="auto")
    for (row, column), rise in np.ndenumerate(100 * links.rise):
        weight = "bold" if row == column else "normal"
        axes.text(column, row, f"{rise:+z.2f}", ha="center", va="center", size=8, weight=weight)
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Device left out of the sums", ylabel="Device that forecasts")
    axes.grid(visible=False)
    strongest = np.argsort(-np.nan_to_num(others, nan=-np.inf), axis=None)[:SHOWN_LINKS]
    pairs = [f"{names[at % len(names)]} to {names[at // len(names)]}" for at in strongest]
    megabytes = (summary["bytes_up"] + summary["bytes_down"]) / 1e6
    return (
        "Change in validation MAE, in percent. The bold diagonal is a device that hears no other, as when its "
        f"group is silent: {100 * links.rise_alone:+z.2f}% over the fleet. The links that help most run from "
        f"{', '.join(pairs)}. The job took {summary['round_trips']:,} round trips on each device and "
        f"{megabytes:,.1f} MB of masked values in all; {summary['silences']:,} waits ended in silence, and "
        f"{summary['clipped']:,} values were clipped."
    )
