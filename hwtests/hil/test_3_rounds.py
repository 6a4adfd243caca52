"""The installed agent trains with the fleet, within its profile's memory and heat limits."""

import time

import numpy as np
import pytest

from edge_agent.scheduler.scheduler import PROBE_EVERY_S
from hwtests.hil.stand import COHORT, go_on, summed
from hwtests.targets.device import SLOT
from wayside.simulation.city import SITES

ROUNDS = 3
WATCH_S = 5 * PROBE_EVERY_S


@pytest.mark.smoke
def test_it_finishes_secure_rounds_and_forecasts_with_the_model(device, stand, figure):
    began = time.monotonic()
    device.start().ready()
    figure("start to connected", f"{time.monotonic() - began:.1f} s")
    with stand.job(device, f"rounds={ROUNDS}") as job:
        device.wait(lambda: job().job.state == "finished", "the job to finish")
        detail = job()
    figure("round", f"{np.diff([one.at for one in detail.rounds]).mean():.1f} s")
    assert [one.contributors for one in detail.rounds] == [COHORT] * ROUNDS
    assert detail.trials[-1].gain is not None
    device.wait(lambda: any(one.version == ROUNDS for one in device.report().jobs), "the newest model")

    def served():
        bulletin = device.bulletin()
        origin = bulletin.model
        return (
            origin and (origin.job, origin.version) == (detail.job.id, detail.job.served) and bulletin.sensors
        )

    sensors = device.wait(served, "a forecast from the model in service")
    assert len(sensors) == SITES
    assert np.isfinite([one.forecast for one in sensors]).all()
    assert "compiling the kernels" not in device.news()


def test_its_memory_stays_within_the_profile(device, stand, figure):
    device.start().ready()
    with stand.job(device, "rounds=1000", "promotion.every=2", "promotion.examples=4096") as job:
        go_on(device, job, 5)
        device.bulletin()
    peak_mib, limit_mib = device.report().peak_mib, device.target.profile.memory.limit_mib
    figure("peak resident memory", f"{peak_mib:.0f} of {limit_mib} MiB")
    if device.target.hardware == "emulated processor":
        pytest.skip("not judged: this includes the emulator's own memory")
    assert 0 < peak_mib <= limit_mib


def test_it_stops_training_when_hot_and_resumes_only_when_cool(device, stand, figure):
    heat = device.target.profile.heat
    figure("temperature", f"injected; pause at {heat.pause_c:g} C, resume at {heat.resume_c:g} C")

    def too_hot():
        return any("too hot" in (one.why_not or "") for one in device.report().jobs)

    device.start().ready()
    with stand.job(device, "rounds=1000") as job:
        go_on(device, job)
        try:
            device.show_temperature(heat.pause_c + 1)
            device.wait(too_hot, "it to notice the heat")
            device.wait(lambda: "too hot" in (stand.client.device(device.name).why_not or ""), "the reason")
            before = summed(job())
            device.show_temperature((heat.pause_c + heat.resume_c) / 2)
            time.sleep(WATCH_S)
            assert too_hot()
            assert summed(job()) <= before + 1  # an update that was already made may still be summed
            assert device.bulletin().sensors
        finally:
            device.show_temperature(heat.resume_c - 1)
        go_on(device, job)


def test_it_reads_its_own_thermometer(device, figure):
    listed = device.target.run("cat /sys/class/thermal/thermal_zone*/temp 2>/dev/null || true").split()
    if device.target.hardware != "real" or not listed:
        pytest.skip("it has no thermometer of its own")
    code = "from edge_agent.scheduler.system import SystemProbe; print(SystemProbe()().temperature_c)"
    celsius = float(device.target.run(f"{SLOT}/bin/python -c '{code}'"))
    figure("temperature", f"{celsius:.0f} C")
    assert celsius == pytest.approx(max(map(int, listed)) / 1000, abs=10)
