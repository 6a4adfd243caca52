"""Draws a report's charts, as SVG by matplotlib."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

OURS, PLAIN, ALARM = "#0b62a4", "#8a8f98", "#c2361f"
OTHERS = (PLAIN, "#d98a1c", "#2f8f5b", "#8e5bb5", "#3c3c3c")
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # sensors' names are text
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    source: str  # a data URL


def label(name: str) -> str:
    words = name.replace("_", " ").capitalize().replace("markov", "Markov")
    return "Wayside" if name == "test" else words.replace("of day", "of-day").replace("Time of", "Time-of")


def draw(title: str, plot: Callable[[Axes], str], size: tuple[float, float] = (5.6, 3.5)) -> Chart | None:
    """`plot` returns the caption, or nothing if it has nothing to show. `size` is in inches."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=size)
        figure.subplots_adjust(left=0.12, right=0.97, bottom=0.15, top=0.86)
        axes = figure.add_subplot()
        if not (caption := plot(axes)):
            return None
        if axes.get_ylabel():  # long numbers, such as flows, would push it off the picture
            digits = min(max((len(tick.get_text()) for tick in axes.get_yticklabels()), default=0), 8)
            box, left = axes.get_position(original=True), (0.4 + 0.09 * digits) / size[0]
            if left > box.x0:
                axes.set_position((left, box.y0, box.x1 - left, box.height))
        if names := axes.get_legend_handles_labels()[1]:
            columns = 3 if sum(sorted(map(len, names))[-3:]) <= 9 * size[0] else 2
            figure.subplots_adjust(top=min(0.86, 0.98 - 0.2 * -(-len(names) // columns) / size[1]))
            axes.legend(
                loc="lower left",
                bbox_to_anchor=(0, 1),
                ncols=columns,
                borderaxespad=0.2,
                fontsize=9,
                columnspacing=1.2,
            )
        picture = io.BytesIO()
        figure.savefig(picture, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Chart(title, caption, "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode())
