"""From a road network's readings to a trained artifact and a report."""

from functools import partial

import msgspec

from fleet_core.artifact.folder import Artifact
from fleet_core.errors import InputError
from wayside.report.charts import draw_charts
from wayside.report.compose import compose
from wayside.report.page import render
from wayside.report.summary import TrafficReport
from wayside.report.traffic import pooled, score, write_predictions
from wayside.simulation.exporting import WINDOW_MODELS, export_traffic
from wayside.simulation.federation import federate
from wayside.simulation.occasion import Occasion
from wayside.simulation.regions import place_devices
from wayside.simulation.settings import DEFAULT_DEVICES, Simulation
from wayside.simulation.stream.run import settle_stream, stream
from wayside.simulation.traffic.central import train_centrally
from wayside.simulation.traffic.districts import split_sensors
from wayside.simulation.traffic.lockstep import review_groups
from wayside.simulation.traffic.network import read_network
from wayside.simulation.traffic.resident import form_districts

LEAST_ROOM = 64  # sensors in an exported model, so that most runs find one export in the cache


def run(simulation: Simulation, occasion: Occasion) -> TrafficReport:
    if simulation.seeds > 1:
        raise InputError(
            "seeds is for tasks on people's records. For traffic, `wayside tune` compares over seeds"
        )
    watch, crew, streamed = occasion.watch, occasion.crew, simulation.stream.enabled
    with crew.hire(0 if streamed else min(crew.size, simulation.devices or DEFAULT_DEVICES)) as lines:
        watch("Reading the data")
        series, graph = read_network(simulation.data)
        devices = simulation.devices or min(DEFAULT_DEVICES, len(series.sensors))
        columns = split_sensors(len(series.sensors), devices, graph)
        most = max(map(len, columns))
        privacy = msgspec.structs.replace(simulation.privacy, subjects=min(most, 4096))
        simulation = msgspec.structs.replace(simulation, devices=devices, privacy=privacy)
        simulation = settle_stream(simulation, series)
        watch("Exporting the model")
        artifact = _export(simulation, most)
        watch("Starting the devices")
        if streamed:
            federation = stream(simulation, artifact, series, graph, columns, watch)
        else:
            districts = partial(form_districts, series=series, graph=graph, columns=columns)
            regions = partial(place_devices, simulation.job(), graph=graph, columns=columns)
            federation = federate(simulation, artifact, districts, lines, watch, occasion.detour, regions)

    trained = {}
    if "alone" in simulation.baselines:
        trained["each_device_alone"] = pooled(one.alone for one in federation.results if one.alone)
    if "central" in simulation.baselines:
        watch("Training with all data in one place")
        whole = _export(simulation, len(series.sensors))
        trained["all_data_in_one_place"] = train_centrally(simulation.job(), devices, whole, series, graph)
    watch("Writing the report")
    scored = score(series, columns, [result.served for result in federation.results], trained)
    report = compose(simulation, artifact.manifest, federation, scored, columns, occasion)
    charts = draw_charts(report, scored, [result.drivers for result in federation.results])
    groups, group_charts = review_groups(simulation.job(), artifact, federation.results, series, columns)
    report = msgspec.structs.replace(report, lockstep=groups)
    page = render("traffic.html.jinja", report, charts=[*charts, *group_charts])
    occasion.publish(report, page, artifact, federation.models(artifact), partial(write_predictions, scored))
    return report


def _export(simulation: Simulation, sensors: int) -> Artifact:
    if simulation.model in WINDOW_MODELS:  # they compute on every place, in use or not
        return export_traffic(simulation, sensors)
    return export_traffic(simulation, max(1 << (sensors - 1).bit_length(), LEAST_ROOM))
