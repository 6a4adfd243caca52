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


@pytest.mark.parametrize("origin", [433, 520, 524, 525, 600])
def test_no_extra_input_of_a_working_sensor_reads_ahead_over_gaps_or_a_late_sensor(series_of, flows, origin):
    rng = np.random.default_rng(1)
    flows[rng.random(flows.shape) < 0.1] = np.nan
    flows[:500, 1] = np.nan
    manifest = SimpleNamespace(settings=SIZES | {"vicinity": 5})

    def inputs():
        data = TrafficData(series_of(flows), np.ones((6, 6), np.float32), manifest)
        sensors = np.arange(6) if origin == 600 else np.delete(np.arange(6), 1)
        return data.inputs(sensors, np.full(len(sensors), origin))

    before = inputs()
    flows[origin:] = rng.uniform(0, 900, flows[origin:].shape)
    np.testing.assert_equal(inputs(), before)


def devices_in_each_area(mixers):
    return sum(mixer.seating.seats.any(axis=0) for mixer in mixers)


def test_the_strictest_owners_least_cohort_holds_for_every_area(roads, series_of):
    roads[:, 9::2] = roads[:, 8::2]  # only four devices are left on the odd road
    parts = [series_of(part) for part in np.split(roads, 12, axis=1)]

    def mix(strictest, seat, swap):
        mixer = Mixer(Chair(swap, seat, 12), least=strictest if seat == 7 else 3)
        mixer.follow(parts[seat], 432)
        return mixer

    usual, strict = (run_together([partial(mix, least, seat) for seat in range(12)]) for least in (3, 6))
    assert devices_in_each_area(usual).min() < 6 <= devices_in_each_area(strict).min()


def test_a_group_that_has_lost_members_is_seated_anew_before_any_sum(roads, districts):
    parts = districts(roads)
    chairs = [Chair(None, seat, 6) for seat in range(6)]
    mixers = [Mixer(chair) for chair in chairs]

    def follow(size, end, seat, swap):
        chairs[seat].swap, chairs[seat].size = swap, size
        return mixers[seat].follow(parts[seat].at(slice(end)), 432)

    def step(size, end):
        return run_together([partial(follow, size, end, seat) for seat in range(size)])

    assert (step(6, 700), step(3, 701), step(3, 701)) == ([True] * 6, [False] * 3, [True] * 3)
    assert (devices_in_each_area(mixers[:3]) == 3).all()
    seats = np.vstack([mixer.seating.seats for mixer in mixers[1:3]])
    levels = roads[700, 4:12] / np.quantile(roads[:432, 4:12], 0.9, axis=0)
    np.testing.assert_allclose(mixers[0].heard.means[-1], levels @ seats / seats.sum(axis=0), rtol=1e-4)
