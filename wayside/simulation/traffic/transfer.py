"""Scores a trained model on a network's sensors with no training at all, as devices that borrow it would serve it."""

from functools import partial

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import Split, TrafficData
from edge_agent.tasks.traffic.congestion import Congestion
from edge_agent.tasks.traffic.data import trained_isolated
from edge_agent.training.engine import Engine
from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from wayside.report.traffic import Scored, score
from wayside.simulation.settings import DEFAULT_DEVICES
from wayside.simulation.traffic.districts import split_sensors
from wayside.simulation.traffic.serving import serve
from wayside.simulation.traffic.table import mix_in_memory


def transfer(
    artifact: Artifact, series: Series, graph: Floats | None = None, devices: int | None = None
) -> Scored:
    """The training part gives levels and usual readings, and the validation part fallbacks and intervals.

    By default there are 8 devices, or as many more as the model's room for sensors asks.
    """
    manifest, sensors = artifact.manifest, len(series.sensors)
    needed = -(-sensors // int(manifest.settings["sensors"]))
    columns = split_sensors(sensors, devices or max(min(DEFAULT_DEVICES, sensors), needed), graph)
    districts, train_end = [series.select(own) for own in columns], Split.of(len(series.values)).train_end
    mixers = mix_in_memory(districts, train_end) if "areas" in manifest.settings else None
    predict, congestion = (
        partial(Engine(artifact).predict, artifact.weights),
        Congestion.of(series, train_end),
    )
    served = []
    for number, (district, own) in enumerate(zip(districts, columns, strict=True)):
        links = None if graph is None else graph[own][:, own]
        data = TrafficData(district, links, manifest, isolated=trained_isolated(artifact))
        data.hear(mixers[number].heard if mixers else None)
        served.append(serve(data, predict, congestion.select(own)))
    return score(series, columns, served, {})
