from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter

from edge_agent.lockstep.table import run_together
from edge_agent.tasks.traffic import HORIZON, TrafficData
from edge_agent.tasks.traffic.areas import AREA_FEATURES, Heard
from edge_agent.tasks.traffic.context import COMPANY_FEATURES, CONTEXT
from edge_agent.tasks.traffic.features import FEATURES, GAIN
from edge_agent.tasks.traffic.mixer import Mixer
from fleet_core.lockstep.member import Silent
from wayside.simulation.traffic.table import Chair, mix_in_memory

SIZES = {"sensors": 8, "features": FEATURES, "horizon": HORIZON, "context": CONTEXT, "areas": AREA_FEATURES}
MANIFEST = SimpleNamespace(settings=SIZES)


@pytest.fixture
def roads():
    """(720, 24): even and odd sensors lie on two roads, each with ups and downs of its own."""
    rng = np.random.default_rng(0)
    moods = lfilter([1], [1, -0.8], rng.normal(0, 3, (720, 2)), axis=0)
    return (70 + np.tile(moods, 12) + rng.normal(0, 1, (720, 24))).astype(np.float32)


@pytest.fixture
def districts(series_of):
    return lambda values: [series_of(part) for part in np.split(values, 6, axis=1)]


def inputs_at(series, origin, heard=None, **keywords):
    data = TrafficData(series, None, MANIFEST, **keywords)
    data.hear(heard)
    return data.inputs(np.arange(data.subjects), np.full(data.subjects, origin))


def test_areas_follow_the_roads_and_each_device_hears_the_others_mean(roads, districts):
    mixers = mix_in_memory(districts(roads), 432)
    seats = np.vstack([mixer.seating.seats for mixer in mixers])
    assert not (seats[::2].any(axis=0) & seats[1::2].any(axis=0)).any()
    assert (seats.reshape(6, 4, -1).any(axis=1).sum(axis=0) >= 3).all()
    levels = roads / np.quantile(roads[:432], 0.9, axis=0)
    np.testing.assert_allclose(
        mixers[0].heard.means, levels[:, 4:] @ seats[4:] / seats[4:].sum(axis=0), rtol=1e-4
    )


def test_nothing_is_summed_while_only_two_devices_have_readings(roads, districts):
    roads[:, 8:] = np.nan
    assert [mixer.heard for mixer in mix_in_memory(districts(roads), 432)] == [None] * 6


def test_no_input_depends_on_any_devices_reading_from_the_origin_on(roads, districts):
    def inputs(origin):
        parts = districts(roads)
        return inputs_at(parts[0], origin, mix_in_memory(parts, 432)[0].heard)

    before, after = inputs(600), inputs(601)
    roads[600:] *= 0.5
    for name, rows in inputs(600).items():
        np.testing.assert_array_equal(rows, before[name])
    assert all((inputs(601)[name] != after[name]).any() for name in ("context", "areas"))


def test_each_new_step_takes_one_sum_and_a_silence_is_made_up_for(roads, districts):
    parts = districts(roads)

    class Counted(Chair):
        sums, silent = 0, False

        def total(self, *given):
            if self.silent:
                raise Silent("late")
            self.sums += 1
            return super().total(*given)

    def live(seat, swap):
        chair = Counted(swap, seat, 6)
        mixer, sums = Mixer(chair), []
        for end in (700, 701, 701, 702, 703, 704, 705):
            chair.sums, chair.silent = 0, end == 703
            mixer.follow(parts[seat].at(slice(end)), 432)
            sums.append(chair.sums)
        return mixer.heard, sums

    heard, sums = run_together([partial(live, seat) for seat in range(6)])[0]
    assert sums[1:] == [1, 0, 1, 0, 2, 1]
    np.testing.assert_allclose(heard.means, mix_in_memory(parts, 432)[0].heard.means[:705], rtol=1e-5)


def test_a_step_that_was_not_heard_gives_the_inputs_of_a_device_alone(roads, districts):
    parts = districts(roads)
    whole = mix_in_memory(parts, 432)[0].heard
    heard = Heard(whole.seconds[:600], whole.means[:600])
    assert inputs_at(parts[0], 600, heard)["areas"][:, -1].all()
    assert not inputs_at(parts[0], 601, heard)["areas"].any()
    assert not inputs_at(parts[0], 600, heard, isolated=True)["areas"].any()


def test_the_context_holds_the_longer_past_and_the_like_sensors_reading(roads, series_of):
    levels = roads[:, [0, 2]] / np.quantile(roads[:432, [0, 2]], 0.9, axis=0)
    own, last = levels[:600, 0], levels[599, 0]
    row = inputs_at(series_of(roads[:, [0, 2]]), 600)["context"][0]
    np.testing.assert_allclose(row[:4], GAIN * (levels[[599, 598, 596, 592], 1] - last), atol=1e-4)
    past = [own[-36:].mean(), own[-108:].mean(), own[-36:].min(), own[-36:].max()]
    np.testing.assert_allclose(row[COMPANY_FEATURES + 3 :][:4], GAIN * (past - last), atol=1e-4)
    np.testing.assert_allclose(row[-1], 4 * GAIN * np.abs(np.diff(own[-72:])).mean(), rtol=1e-4)


def test_an_isolated_sensors_context_is_its_own(roads, series_of):
    alone = inputs_at(series_of(roads[:, :1]), 600)["context"][0]
    np.testing.assert_array_equal(inputs_at(series_of(roads[:, :4]), 600, isolated=True)["context"][0], alone)


def test_a_new_sensors_first_day_is_its_usual_one_on_the_second(series_of, flows):
    flows[:504, 0] = np.nan  # until a Monday
    level = np.quantile(flows[504:528, 0], 0.9)
    usual_ahead = inputs_at(series_of(flows), 534)["features"][0, 29:41]
    np.testing.assert_allclose(usual_ahead, GAIN * (flows[510:522, 0] - flows[533, 0]) / level, atol=1e-4)
