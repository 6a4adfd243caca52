"""A fleet of the usual size, and a long job. Run with -s to see the figures."""

import time

import psutil
import pytest

from coordinator.api.requests import Newcomer
from coordinator.home import folder
from edge_agent.enrolment import enrol
from tests.live import LiveFleet, line_devices, wait_for

pytestmark = pytest.mark.slow


def test_200_devices_behind_one_address_enrol_and_train(tmp_path):
    with LiveFleet(tmp_path) as fleet:
        started = time.monotonic()
        invitations = fleet.client.invite(
            [Newcomer(name=f"rsu-{n}", district=f"{n % 10}") for n in range(200)]
        )
        for one in invitations:
            enrol(one.token, tmp_path / one.name)
        print(f"\nenrolled in {time.monotonic() - started:.1f} s")
        with line_devices([tmp_path / one.name for one in invitations]):
            wait_for(lambda: fleet.client.fleet().devices == {"idle": 200})
            coordinator = psutil.Process(fleet.coordinator.pid)
            before = sum(coordinator.cpu_times()[:2])
            job_id = fleet.submit("rounds=5")
            while fleet.client.job(job_id).job.state == "running":
                time.sleep(1)
            detail, cpu_s = fleet.client.job(job_id), sum(coordinator.cpu_times()[:2]) - before
            print(f"{cpu_s / 5:.2f} CPU s a round, {coordinator.memory_info().rss >> 20} MiB")
    assert [one.accepted + one.rejected for one in detail.rounds] == [50] * 5
    assert len(detail.job.latest_trial.spread.districts) == 10


def test_memory_and_disk_stay_flat_in_a_continuous_job(tmp_path):
    keep = (
        "keep.rounds=100",
        "keep.models=5",
        "keep.audit_entries=100",
        "certificate_days=0.001",
    )  # tidies often
    with LiveFleet(tmp_path, *keep) as fleet, line_devices([fleet.enrol(f"d{n}") for n in range(4)]):
        job_id, sizes = fleet.submit(continuous=True), []
        for round_ in (1000, 3000):
            while fleet.client.job(job_id, limit=1).job.round < round_:
                time.sleep(1)
            sizes.append(
                (
                    psutil.Process(fleet.coordinator.pid).memory_info().rss,
                    (fleet.home / folder.STORE).stat().st_size,
                )
            )
    print(f"\nbytes of memory and store after 1,000 and 3,000 rounds: {sizes}")
    assert sizes[1][0] - sizes[0][0] < 4 << 20
    assert sizes[1][1] - sizes[0][1] < 200_000
