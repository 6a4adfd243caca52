"""How a trained traffic model serves what it never saw: another network, new sensors, and sudden jams.

    python -m hwtests.studies.transfer DATA_FOLDER ARTIFACT [--set los_loop]

Give an artifact that was trained on the other data set. Nothing is trained here.
"""

import argparse
import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_agent.daemon.settings import AgentSettings
from edge_agent.daemon.traffic_duty import TrafficDuty
from edge_agent.intake.series import Series
from edge_agent.readings.records import Parcel, Receipt
from edge_agent.serving.settings import ForecastSettings
from edge_agent.tasks.traffic import HORIZON, Errors, Split
from edge_agent.tasks.traffic.baselines import last_value, time_of_day_average
from edge_agent.tasks.traffic.clock import DAY_S
from edge_agent.tasks.traffic.data import load_traffic_model
from edge_agent.tasks.traffic.scoring import target_steps
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from hwtests.studies.networks import NETWORKS, read_public
from wayside.report.traffic import Scored, tabulate
from wayside.simulation.settings import DEFAULT_DEVICES
from wayside.simulation.traffic.districts import split_sensors
from wayside.simulation.traffic.transfer import transfer

NEW_EVERY = 5  # sensors
FREE = 1.25  # times the threshold of congestion
STEPS_IN = (0, 1, 3, 6)  # readings of a jam that a forecast has seen


def new_sensors(artifact: Artifact, series: Series, graph: Floats | None, known: Scored) -> str:
    """Every fifth sensor has no readings until one day before the test part."""
    new, values = np.arange(0, len(series.sensors), NEW_EVERY), series.values.copy()
    values[: Split.of(len(values)).validation_end - DAY_S // series.step_s, new] = np.nan
    joined = transfer(artifact, replace(series, values=values), graph)
    origins = known.origins[: DAY_S // series.step_s]
    forecasts = {"after one day": joined.forecast, "with its history": known.forecast}
    forecasts["last value"] = last_value(series, origins)
    errors = {
        name: Errors.of(forecast[: len(origins), :, new], series.values[:, new], origins).mae
        for name, forecast in forecasts.items()
    }
    return f"{len(new)} new sensors, MAE on their second day: " + ", ".join(
        f"{k} {v:.3f}" for k, v in errors.items()
    )


def sudden_jams(scored: Scored) -> str:
    """Real ones: three congested readings after half an hour of free flow, where the average day is free too."""
    series, origins, threshold = scored.series, scored.origins, scored.congestion.threshold
    usual = time_of_day_average(series, origins, Split.of(len(series.values)).train_end)
    before = series.values[origins[:, None] - np.arange(2, 8)]
    truth, last = series.values[target_steps(origins)], last_value(series, origins)
    begins = (truth[:, :3] < threshold).all(axis=1) & (last[:, 0] >= threshold)
    begins &= (before > FREE * threshold).all(axis=1) & (usual[:, 0] > FREE * threshold)
    rows, sensors = np.nonzero(begins[:-HORIZON])
    lines = [f"{len(rows)} sudden jams. MAE over the next {HORIZON} steps, by the readings of the jam seen:"]
    for seen in STEPS_IN:
        at = rows + seen, slice(None), sensors
        errors = [np.abs(one[at] - truth[at]).mean() for one in (scored.forecast, last, usual)]
        inside = ((scored.band.lower[at] <= truth[at]) & (truth[at] <= scored.band.upper[at])).mean()
        lines.append(
            "  {}: model {:.1f}, last value {:.1f}, time-of-day average {:.1f}".format(seen, *errors)
            + f"; {inside:.0%} inside the intervals"
        )
    return "\n".join(lines)


def live(folder: Path, series: Series, graph: Floats | None) -> str:
    """The first of eight devices borrows the model, and gets the test part's readings a step at a time."""
    own = series.select(split_sensors(len(series.sensors), DEFAULT_DEVICES, graph)[0])
    settings = AgentSettings(forecast=ForecastSettings(model=str(folder)))
    steps = np.arange(len(own.values))
    first = Split.of(len(steps)).validation_end
    with tempfile.TemporaryDirectory() as state:
        duty = TrafficDuty(Path(state), settings, "study", contextlib.nullcontext)
        for part in np.split(steps, steps[first:]):
            rows, columns = np.nonzero(np.isfinite(own.values[part]))
            times = own.times[part][rows].astype(np.int64)
            duty.store.add(Parcel(own.sensors, columns, times, own.values[part][rows, columns]), Receipt())
            duty.forecaster.refresh()
        duty.close()
    scores = duty.forecaster.scores
    return (
        f"One live device: MAE {scores.mae}, last value {scores.last_value_mae}, coverage {scores.coverage}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("artifact", type=Path)
    parser.add_argument("--set", choices=NETWORKS, default="los_loop")
    asked = parser.parse_args()
    artifact, (series, graph) = load_traffic_model(asked.artifact), read_public(asked.folder, asked.set)
    scored = transfer(artifact, series, graph)
    print(tabulate(scored), new_sensors(artifact, series, graph, scored), sudden_jams(scored), sep="\n\n")
    print("\n" + live(asked.artifact, series, graph))


if __name__ == "__main__":
    main()
