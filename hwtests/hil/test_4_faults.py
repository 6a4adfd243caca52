"""Power cuts, slow links and lost links, in the middle of a job."""

import time

import numpy as np
import pytest

from hwtests.hil.stand import go_on, summed
from hwtests.network.conditions import CELLULAR, PAPER_WORST

CUTS_AFTER_S = (0.0, 0.3, 1.1)  # from the close of a round, so that they fall in different parts of the next
OUTAGE_S = 12  # long enough for both ends to try again


def test_power_cuts_lose_neither_identity_nor_readings_nor_ledger(device, stand, figure):
    figure("cut by", device.target.power_cut)
    device.start().ready()
    with stand.job(device, "rounds=1000", "privacy.epsilon=8") as job:
        go_on(device, job)
        # From here on the store has the only copy of the readings that the agent can find.
        device.target.run("mv readings.csv readings.kept && head -n 1 readings.kept > readings.csv && sync")
        try:
            go_on(device, job)
            for wait_s in CUTS_AFTER_S:
                time.sleep(wait_s)
                before, began = device.report(), time.monotonic()
                device.cut_power()
                for line in stand.lines:  # or it could spend anew what a lost ledger had forgotten
                    line.cut(reset=True)
                device.start()
                after = device.wait(lambda: device.report().sensors and device.report(), "forecasts")
                back_s = time.monotonic() - began
                assert (after.name, after.sensors) == (before.name, before.sensors)
                assert after.newest_reading == before.newest_reading
                assert after.epsilon_spent >= before.epsilon_spent > 0
                for line in stand.lines:
                    line.mend()
                go_on(device, job)
        finally:
            device.target.run("mv readings.kept readings.csv")
    figure("cut to forecasting", f"{back_s:.1f} s")


@pytest.mark.parametrize("conditions", [PAPER_WORST, CELLULAR], ids=["paper", "cellular"])
def test_rounds_finish_over_a_slow_link(device, stand, figure, conditions):
    for line in stand.lines:
        line.conditions = conditions
    device.start().ready()
    with stand.job(device, "rounds=3") as job:
        device.wait(lambda: job().job.state == "finished", "the job to finish")
        detail = job()
    figure(f"round at {conditions}", f"{np.diff([one.at for one in detail.rounds]).mean():.1f} s")
    assert summed(detail) == 3


@pytest.mark.parametrize("reset", [False, True], ids=["silent", "reset"])
def test_it_forecasts_through_a_lost_link_and_then_trains_again(device, stand, figure, reset):
    device.start().ready()
    with stand.job(device, "rounds=1000") as job:
        go_on(device, job)
        for line in stand.lines:
            line.cut(reset)
        before = summed(job())
        time.sleep(OUTAGE_S)
        assert summed(job()) <= before + 1  # the companions can open a sum whose uploads had arrived
        assert device.bulletin().sensors
        if reset:
            assert device.report().uplink == "the broker cannot be reached"
        for line in stand.lines:
            line.mend()
        began = time.monotonic()
        go_on(device, job)
    figure("mended to two rounds done", f"{time.monotonic() - began:.1f} s")
