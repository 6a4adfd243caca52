"""What the `travel-time` task adds to its report: the gain over each baseline, and the day as the fleet learned it."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from edge_agent.tasks.travel_time.examples import inputs_for
from edge_agent.training.engine import Engine
from wayside.report.drawing import OURS, PLAIN, draw, label
from wayside.report.findings import Findings, Table
from wayside.simulation.people.outcome import Outcome
from wayside.simulation.people.resident import SERVED

DRAWN_DRIVES = 200


def findings(outcome: Outcome) -> Findings:
    ours, people = outcome.metrics[SERVED]["mae"], outcome.dataset.people.values()
    simple = {name: own["mae"] for name, own in outcome.metrics.items() if "speed" in name and own["mae"]}
    gains = {name: 1 - ours / mae for name, mae in simple.items()}
    tested_from_s = outcome.dataset.public.tested_from_s
    tested = np.concatenate([one.depart_s for one in people]) >= tested_from_s
    table = Table(
        "Beside average speeds",
        ["Baseline", "MAE (s)", "Wayside's is lower by (%)"],
        [[label(name), mae, round(100 * gains[name], 1)] for name, mae in simple.items()],
        f"{tested.sum():,} drives from {np.datetime64(int(tested_from_s), 's')} on are tested, and the "
        f"{(~tested).sum():,} before them train. The baselines pool everyone's drives, with no noise.",
    )
    chart = draw("The day on the roads", partial(_plot_day, outcome=outcome))
    return Findings(
        tables=[table], charts=[chart], details={"mae_gain": gains, "tested_drives": int(tested.sum())}
    )


def _plot_day(axes: Axes, outcome: Outcome) -> str:
    people, engine = outcome.dataset.people.values(), Engine(outcome.artifact)
    amounts, areas, length_m = (
        np.concatenate([getattr(one, name)[:2] for one in people])[:DRAWN_DRIVES]
        for name in ("amounts", "areas", "length_m")
    )
    hours = np.arange(0, 24, 0.5)
    for name, offset, colour in (("Weekday", 0, OURS), ("Weekend", 24, PLAIN)):
        batches = (inputs_for(amounts, areas, np.full(len(areas), hour + offset)) for hour in hours)
        seconds = np.array([engine.predict(outcome.artifact.weights, batch).sum() for batch in batches])
        axes.plot(hours, 3.6 * length_m.sum() / seconds, color=colour, label=name)
    axes.set(xlabel="Hour of departure", ylabel="km/h", xticks=range(0, 25, 3))
    return "The shared model's speed over the same routes. An hour with few drives stays near the day's mean."
