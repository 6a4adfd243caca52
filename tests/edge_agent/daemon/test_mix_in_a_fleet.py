"""Real agents, Mosquitto and a coordinator train and serve the cross-device forecaster."""

import contextlib

import pytest

from coordinator.api.requests import Plan
from hwtests.studies.agent_rig import AgentProcess, until
from model_export.catalog import build_artifact
from tests.edge_agent.daemon.roads import DAY, job_with, readings, time_of
from tests.live import LiveFleet


@pytest.mark.slow
def test_agents_hear_one_another_and_forecast_alone_once_one_is_gone(tmp_path):
    job = job_with("rounds=4", "timing.gather_s=60", "timing.answer_s=60", "lockstep.settle_s=5")
    with LiveFleet(tmp_path) as fleet, contextlib.ExitStack() as stack:
        agents = [stack.enter_context(AgentProcess(fleet.enrol(f"unit-{n}")).start()) for n in range(3)]
        for agent in agents:
            agent.ready().push(readings(0, 2 * DAY))
        job_id = fleet.client.submit(Plan(name="mix", job=job), build_artifact("traffic-mix")).id
        assert fleet.wait_until_ended(job_id).job.state == "finished"
        for step in (2 * DAY, 2 * DAY + 1):
            for agent in agents:
                agent.push(readings(step, step + 1))
            until(lambda: agents[0].bulletin().group == "heard", "the group's sum")
        agents[2].stop()
        agents[0].push(readings(2 * DAY + 2, 2 * DAY + 3))
        alone = agents[0].bulletin()
        assert (alone.group, alone.model.job) == ("silent", job_id)
        assert alone.sensors[0].last_time == time_of(2 * DAY + 2)
