"""Simulated travellers: their physics, their files, and both tasks on them from end to end."""

import numpy as np
import pytest

import wayside
from edge_agent.intake.traces.reader import TraceReader
from edge_agent.intake.traces.settings import TraceData
from edge_agent.intake.traces.trips import legs_of
from fleet_core.roads.geometry import great_circle_m
from fleet_core.roads.osm import read_roads
from tests.town import write_town
from wayside.simulation.travellers.motion import move
from wayside.simulation.travellers.population import Population, write_population


def test_a_vehicle_takes_the_time_that_kinematics_gives():
    xy, wait_s = np.column_stack([np.arange(0, 2001, 5.0), np.zeros(401)]), np.zeros(401)
    wait_s[200] = 30
    movement = move(xy, np.full(401, 10.0), wait_s, 1.0, np.zeros(401, bool))
    assert movement.time_s[-1] == pytest.approx(200 + 30 + 2 * (10 / 2 + 10 / 2.6), abs=2)


def test_generated_files_are_marked_and_read_back_with_their_modes_speeds(tmp_path):
    write_population(read_roads(write_town(tmp_path)), tmp_path / "out", Population(10, 1.0, 8, 0), seed=1)
    reader, speeds = TraceReader(TraceData(paths=(str(tmp_path / "out" / "Data"),))), [[] for _ in range(5)]
    for trace in reader:
        for leg in legs_of(trace):
            covered_m = great_circle_m(*trace.degrees[leg][[0, -1]])
            speeds[trace.mode[leg.start]].append(covered_m / np.ptp(trace.time_s[leg]))
    walk, bike, bus, car, train = map(np.median, speeds)
    assert reader.simulated
    assert 0.6 < walk < 1.5 < bike < train < 25
    assert walk < min(bus, car) <= max(bus, car) < train


@pytest.mark.slow
@pytest.mark.parametrize("task", ["mode", "travel-time"])
def test_a_map_alone_is_enough_to_simulate_privately(tmp_path, task):
    simulation = wayside.load_simulation(flags={"task": task, "data.paths": [str(write_town(tmp_path))]})
    report = wayside.simulate(simulation, tmp_path / "out", tmp_path / "test.csv")
    assert report.privacy.epsilon <= 8
    assert "imulated" in (tmp_path / "out" / "report.html").read_text()
    if task == "mode":
        assert report.test["accuracy"] > report.baselines["always_walk"]["accuracy"] + 0.15
    else:
        assert report.test["mae"] < 0.95 * report.baselines["average_speed"]["mae"]
