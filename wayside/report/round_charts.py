"""The charts that every task's report has: learning, bytes and trust."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from wayside.report.drawing import ALARM, OURS, PLAIN
from wayside.report.summary import Report


def plot_learning(axes: Axes, report: Report, error: str) -> str:
    if not report.learning_curve:
        return ""
    curve = report.learning_curve
    axes.plot(list(curve), list(curve.values()), color=OURS, label="Shared model")
    for promoted, name, marker, colour in ((True, "Promoted", "o", OURS), (False, "Held back", "x", ALARM)):
        if rounds := [
            trial.round for trial in report.trials if trial.promoted == promoted and trial.round in curve
        ]:
            axes.plot(rounds, [curve[n] for n in rounds], marker, color=colour, markersize=5, label=name)
    axes.set(xlabel="Round", ylabel=f"Validation {error}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return (
        "On a fixed sample of each device's validation examples. Marks show the devices' votes on candidates."
    )


def plot_bytes(axes: Axes, report: Report) -> str:
    if not report.bytes_float32:
        return ""
    each = 1000 * report.devices * report.rounds
    ours = np.array([report.bytes_up, report.bytes_down]) / each
    for shift, sizes, colour, name in (
        (-0.2, ours, OURS, "Wayside"),
        (0.2, [report.bytes_float32 / each / 2] * 2, PLAIN, "Float32 weights"),
    ):
        axes.bar_label(axes.bar(np.arange(2) + shift, sizes, 0.4, color=colour, label=name), fmt="%.1f")
    axes.set(xticks=[0, 1], xticklabels=["Up", "Down"], ylabel="kB for each device and round")
    axes.margins(y=0.1)
    return "Wayside's figure counts every MQTT packet: the artifact, keys, shares, votes and signatures too."


def plot_trust(axes: Axes, report: Report) -> str:
    history = [closed for closed in report.history if closed.trust]
    if not history:
        return ""
    rounds = [closed.round for closed in history]
    names = sorted({name for closed in history for name in closed.trust})
    for hostile, kind, colour in ((False, "Honest devices", OURS), (True, "Hostile devices", ALARM)):
        devices = [name for name in names if (name in report.hostile) == hostile]
        if devices:
            scores = [[closed.trust.get(device, np.nan) for device in devices] for closed in history]
            axes.plot(rounds, scores, color=colour, linewidth=1, alpha=max(0.2, len(devices) ** -0.4))
            axes.plot([], [], color=colour, label=kind)
    axes.set(xlabel="Round", ylabel="Trust", ylim=(-0.03, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return f"One line a device. {len(report.quarantined)} in quarantine at the end."
