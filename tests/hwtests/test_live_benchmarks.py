"""The `scale` and `rounds` suites' own machinery."""

import sys

import numpy as np
import psutil
import pytest

from hwtests.bench.live.processes import Processes
from hwtests.peers.flower_rounds.records import arrival_type, note_arrival


def test_a_failed_process_ends_the_wait_with_its_log_and_nothing_is_left_running(tmp_path):
    with Processes(tmp_path) as processes:
        sleeper = processes.start("sleeper", ["sh", "-c", "sleep 600 & wait"])
        (child,) = processes.wait_for(sleeper.children, "it had a child")
        processes.start("broken", [sys.executable, "-Sc", "raise SystemExit('no such fleet')"])
        with pytest.raises(RuntimeError, match="broken failed before the round:\nno such fleet"):
            processes.wait_for(lambda: False, "the round")
    assert not sleeper.is_running()
    assert not psutil.wait_procs([child], 1)[1] or child.status() == psutil.STATUS_ZOMBIE


def test_layers_and_a_flat_vector_arrive_as_the_same_model(tmp_path):
    flat = np.arange(10, dtype=np.float32)
    note_arrival(tmp_path / "arrivals", [flat])
    note_arrival(tmp_path / "arrivals", [flat[:6].reshape(2, 3), flat[6:]])
    arrivals = np.fromfile(tmp_path / "arrivals", arrival_type(10))
    np.testing.assert_array_equal(arrivals["weights"], [flat, flat])
    assert arrivals["at"][0] < arrivals["at"][1]


@pytest.mark.slow
def test_a_small_fleet_on_mosquitto_uploads_every_weight():
    from hwtests.bench.scale import WIDTH, measure

    found = measure(6)
    assert 8 * WIDTH**2 < 8 * found.bytes_up < 32 * WIDTH**2
    assert min(found.round_s, found.coordinator_s, found.device_s) > 0
