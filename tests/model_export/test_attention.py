"""The attention model and the graph baseline: their layers against the equations, and what reaches them."""

import numpy as np
import pytest
import torch

from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import TrafficData
from edge_agent.tasks.traffic.drivers import explain
from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from model_export.catalog import build_artifact
from model_export.models.traffic.attention import GraphAttention, recur, spatiotemporal
from model_export.models.traffic.baselines import fedavg_gru, gcn_lstm, lstm
from model_export.models.traffic.columns import columns
from model_export.models.traffic.parts import GruCell
from wayside.report.drivers import driver_charts

STEPS = 720
CHAIN = np.array([[0, 1, 0, 0], [0, 0, 0.5, 0], [0, 0, 0, 0], [0, 0, 0, 0]], np.float32)  # a-b-c, and d apart


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def roads(values=None, outside=None):
    if values is None:
        values = np.random.default_rng(0).uniform(40, 60, (STEPS, 4))
    times = np.datetime64("2024-01-01T00:00:00") + 3600 * np.arange(STEPS)
    return Series(("a", "b", "c", "d"), values.astype(np.float32), times, 3600, outside=outside)


def shaken(recipe):
    """With no layer at zero, so that every input that can matter does."""
    with torch.no_grad():
        for parameter in recipe.module.parameters():
            parameter.normal_(0, 0.2)
    return recipe


def output(recipe, series, sensor=0, origin=700, graph=CHAIN, **options):
    batch = TrafficData(series, graph, recipe, **options).inputs(np.array([sensor]), np.array([origin]))
    return recipe.module(*(torch.from_numpy(batch[port]) for port in recipe.inputs))[0].detach().numpy()


def changed(step, sensor):
    values = roads().values.copy()
    values[step, sensor] = 20
    return roads(values)


def test_graph_attention_is_equation_5_node_by_node():
    layer, nodes = GraphAttention(6, heads=2), torch.randn(1, 4, 6)
    links = torch.from_numpy(CHAIN + CHAIN.T + np.eye(4, dtype=np.float32))[None]
    ends, messages = layer.ends(nodes[0]), layer.message(nodes[0])
    for node in range(4):
        linked = links[0, node].nonzero()[:, 0]
        for head, part in enumerate((slice(0, 3), slice(3, 6))):
            scores = torch.nn.functional.leaky_relu(ends[node, head] + ends[linked, 2 + head], 0.2)
            shares = (scores + links[0, node, linked]).softmax(0)
            expected = nodes[0, node, part] + (shares @ messages[linked, part]).relu()
            torch.testing.assert_close(layer(nodes, links)[0, node, part], expected)


def test_the_dilated_recurrence_is_torchs_gru_on_every_third_step():
    cell, reference, steps = GruCell(2, 5), torch.nn.GRU(2, 5, batch_first=True), torch.randn(3, 6, 2)
    for ours, theirs in ((cell.entry, "ih"), (cell.recurrent, "hh")):
        for kind in ("weight", "bias"):
            getattr(reference, f"{kind}_{theirs}_l0").data = getattr(ours, kind).data
    states = torch.cat(recur(cell, steps, 3), dim=1)
    for first in range(3):
        torch.testing.assert_close(states[:, first::3], reference(steps[:, first::3])[0])


def test_the_named_columns_are_the_devices():
    rain = np.random.default_rng(1).uniform(0, 5, (STEPS, 1)).astype(np.float32)

    def moved(series):
        rows = [
            TrafficData(one, CHAIN, lstm(4)).inputs(np.array([0]), np.array([700]))
            for one in (roads(), series)
        ]
        gap = torch.from_numpy(rows[0]["features"] - rows[1]["features"])
        return {name for name, part in columns(gap).items() if part.any()}

    assert moved(roads(outside=rain)) == {"outside"}
    assert moved(changed(699, 1)) == {"leaders", "district"}
    assert moved(changed(690, 0)) == {"readings", "drift"}


def test_weather_moves_the_attention_among_the_other_positions():
    recipe = shaken(spatiotemporal(4))
    rain = np.random.default_rng(1).uniform(0, 5, (STEPS, 1)).astype(np.float32)
    storm = rain.copy()
    storm[699] = 9
    light, heavy = (output(recipe, roads(outside=one))[12:] for one in (rain, storm))
    assert light.sum() == pytest.approx(1)
    assert (
        abs(heavy[0] / heavy[3] / (light[0] / light[3]) - 1) > 0.01
    )  # the paper's term would leave this at 0


def test_what_is_absent_gets_no_attention_and_the_rest_the_same_once_it_is_off():
    recipe = shaken(spatiotemporal(4, attention=False))
    weights = output(recipe, roads())[12:]
    kinds = np.array(recipe.settings["drivers"].split(","))
    assert kinds[weights == 0].tolist() == ["outside", *["neighbour"] * 5]
    np.testing.assert_allclose(weights[weights > 0], 1 / 8)


@pytest.mark.parametrize(
    ("build", "heard"),
    [
        (lstm, "a"),
        (fedavg_gru, "a"),
        (gcn_lstm, "abc"),  # two hops
        (lambda sensors: spatiotemporal(sensors, graph=False), "a"),
        (spatiotemporal, "abcd"),  # d through the district's mean
    ],
)
def test_a_forecast_hears_just_the_sensors_that_it_should_and_never_the_future(build, heard):
    recipe = shaken(build(4))
    before = output(recipe, roads())
    moved = [
        name for place, name in enumerate("abcd") if (output(recipe, changed(699, place)) != before).any()
    ]
    assert "".join(moved) == heard
    assert (output(recipe, changed(700, slice(None))) == before).all()


def test_under_per_sensor_privacy_no_other_sensor_is_heard():
    recipe = shaken(spatiotemporal(4))
    before, after = (output(recipe, one, isolated=True) for one in (roads(), changed(699, slice(1, 4))))
    assert (before == after).all()


def test_without_a_graph_the_nearest_neighbour_is_the_one_that_reads_alike():
    values = roads().values.copy()
    values[:, 3] = values[:, 0] + 0.1 * values[:, 1]
    assert TrafficData(roads(values), None, gcn_lstm(4)).vicinity.nodes[[0, 3], 1].tolist() == [3, 0]


@pytest.mark.parametrize("options", [{"hidden": 0}, {"hidden": 2.5}, {"heads": 5}, {"graph": "no"}])
def test_an_option_out_of_range_is_named(options):
    with pytest.raises(InputError, match=f"options.{next(iter(options))}"):
        spatiotemporal(**options)


def test_on_the_agent_it_learns_to_look_upstream_and_the_report_says_so():
    values = roads().values.copy()
    values[1:, 1] = values[:-1, 0]  # b reads what a read a step ago, and c tells nothing
    graph = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0], [0, 0, 0, 0]], np.float32)
    artifact = build_artifact("traffic-attention", sensors=4, hidden=16, layers=1, neighbours=2)
    data, engine = TrafficData(roads(values), graph, artifact.manifest), Engine(artifact)
    state, batch = engine.start(artifact.weights), data.sample(400 * 64, np.random.default_rng(0))
    engine.train(state, batch, 64, 0.005)

    def predict(rows):
        return engine.predict(state.weights, rows)

    origins = data.split.test
    errors = np.abs(data.forecast(predict, origins)[:, 0] - values[origins]).mean(axis=0)
    assert errors[1] < 3.5  # 5 is the least possible without the neighbour
    drivers = explain(data, predict, artifact.manifest.settings, origins)
    assert drivers.neighbours == {"a": ("b",), "b": ("a", "c"), "c": ("b",), "d": ()}
    np.testing.assert_allclose(drivers.weights.sum(axis=2), 1, atol=1e-5)
    titles = [chart.title for chart in driver_charts([None, drivers], data.series, "d")]
    assert titles == ["What drove this forecast", "What drove all forecasts"]
