"""Lockstep on real Mosquitto with a coordinator process."""

import contextlib

import pytest

from coordinator.api.requests import Plan
from edge_agent.rounds.device import Device
from hwtests.studies.agent_rig import AgentProcess, until
from model_export.catalog import build_artifact
from tests.edge_agent.daemon import roads
from tests.federation import job_with
from tests.live import LiveFleet, line_devices, wait_for
from tests.lockstep.groups import Pieces
from tests.lockstep.models import artifact_of, echo

NAMES = ("d0", "d1", "d2")


class PieceHolder(Device):
    def __init__(self, name, _, *rest):
        super().__init__(name, lambda *_: Pieces(NAMES.index(name)), *rest)


def test_a_group_trains_on_through_the_coordinators_death(tmp_path):
    with LiveFleet(tmp_path) as fleet, line_devices(map(fleet.enrol, NAMES), PieceHolder) as devices:
        job = job_with(
            "rounds=6", "training.learning_rate=0.03", "compression.keep=1", "lockstep.patience_s=20"
        )
        job_id = fleet.client.submit(Plan(name="echo", job=job), artifact_of(echo)).id
        usage = wait_for(lambda: devices["d0"].groups.get(job_id)).usage
        wait_for(lambda: usage.round_trips > 10)
        fleet.kill_coordinator()
        before = usage.round_trips
        fleet.start_coordinator()
        ended = fleet.wait_until_ended(job_id).job
    assert (ended.state, ended.round) == ("finished", 6)
    assert ended.served > 0
    assert usage.round_trips > before + 40


@pytest.mark.slow
def test_agents_train_fedgtp_forecast_together_and_go_on_alone(tmp_path):
    with LiveFleet(tmp_path) as fleet, contextlib.ExitStack() as stack:
        agents = [stack.enter_context(AgentProcess(fleet.enrol(name)).start()) for name in NAMES]
        for agent in agents:
            agent.ready().push(roads.readings(0, 2 * roads.DAY))
        sizes = "training.batch_size=8", "training.least_steps=4", "training.most_steps=4"
        job = roads.job_with("rounds=2", *sizes, "timing.gather_s=60", "timing.answer_s=30")
        artifact = build_artifact("fedgtp-sprtrelu", sensors=2, hidden=4)
        job_id = fleet.client.submit(Plan(name="roads", job=job), artifact).id
        assert fleet.wait_until_ended(job_id, 300).job.version == 2

        def forecast(step, some):
            for agent in some:
                agent.push(roads.readings(step, step + 1))
            until(lambda: all(a.bulletin().sensors[0].last_time == roads.time_of(step) for a in some), "news")
            return [agent.bulletin().group for agent in some]

        until(lambda: all(agent.bulletin().model for agent in agents), "the model")
        steps = iter(range(2 * roads.DAY, 3 * roads.DAY))
        until(lambda: forecast(next(steps), agents) == ["heard"] * 3, "a forecast by the group")
        agents[2].kill()
        assert forecast(next(steps), agents[:2]) == ["silent"] * 2
        assert agents[0].bulletin().model
