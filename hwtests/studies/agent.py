"""The agent's memory, forecast latency and idle traffic, in a real fleet on loopback. Linux only.

    python -m hwtests.studies.agent [training] [endurance] [idle] [--rounds N] [--idle-minutes M] [--json FILE]

Three agents train the default model. The one that is measured has the simulated city's 56 sensors and a full
store of 28 days, and is sent a new step of readings every few seconds.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from coordinator.api.client import Client
from coordinator.api.requests import Newcomer, Plan
from edge_agent.daemon import heartbeat
from edge_agent.enrolment import enrol, load_credentials
from fleet_core.identity.https import Unreachable
from fleet_core.job.spec import Job
from fleet_core.settings import load_settings
from hwtests.studies.agent_rig import MAIN, AgentProcess, until
from hwtests.studies.wire import QUIET_S, WireMeter
from model_export.catalog import build_artifact
from wayside.simulation.city import START, write_city

Figures = dict[str, float]

HISTORY_STEPS = 28 * 288
MONTH_S = 31 * 86_400
SENSORS = (56, 4, 4)
SHORT_ROUNDS = ("training.most_steps=12", "promotion.every=50")
# Sends the agent through the meters, and shortens its timers.
METERED = """
import dataclasses, msgspec, edge_agent.daemon.heartbeat as heartbeat, edge_agent.daemon.start as start
def metered(state, load=start.load_credentials):
    held = load(state)
    held.broker = dataclasses.replace(held.broker, port={broker}, keepalive_s={keepalive_s})
    held.membership = msgspec.structs.replace(held.membership, api_port={api})
    return held
start.load_credentials, heartbeat.EVERY_S = metered, {every_s}
"""


class Rig:
    def __init__(self, root: Path, stack: contextlib.ExitStack) -> None:
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
            self.api_port, self.broker_port = one.getsockname()[1], other.getsockname()[1]
        wayside, fleet = [sys.executable, "-c", MAIN], ["--fleet", str(root / "fleet")]
        ports = [
            "--host",
            "127.0.0.1",
            "--api-port",
            str(self.api_port),
            "--broker-port",
            str(self.broker_port),
        ]
        subprocess.run([*wayside, "fleet", "init", *fleet, *ports], check=True, stdout=subprocess.DEVNULL)
        coordinator = subprocess.Popen(
            [*_elsewhere(), *wayside, "coordinator", "run", *fleet], stderr=subprocess.DEVNULL
        )
        stack.enter_context(coordinator)
        stack.callback(coordinator.terminate)
        self.client = Client(root / "fleet")
        header, *lines = write_city(root, seed=0)[0].read_text().splitlines()
        self._names, self._rows = header.split(",")[1:], [line.split(",")[1:] for line in lines]
        self._step = HISTORY_STEPS
        until(self._healthy, "the coordinator")
        self.agents = [stack.enter_context(self._agent(root, number)) for number in range(len(SENSORS))]
        self.control = stack.enter_context(AgentProcess(root / "control", "uplink=false").start())
        self.control.ready().push([{"sensor": name, "value": 50} for name in self._names])
        for agent in self.agents:
            until(partial(self._loaded, agent), "the history to be read", 300)

    def submit(self, *overrides: str) -> int:
        job = load_settings(Job, None, ["participation.trigger=always", *overrides])
        return self.client.submit(Plan(name="study", job=job), build_artifact("traffic-mlp")).id

    def running(self, job_id: int) -> bool:
        return self.client.job(job_id, limit=1).job.state == "running"

    @contextlib.contextmanager
    def feeding(self, every_s: float) -> Iterator[list[float]]:
        """Yields the seconds from sending each step's readings to holding the forecast made from them."""
        stop, delays = threading.Event(), list[float]()

        def feed() -> None:
            while not stop.wait(every_s):
                when, row = self._row(self._step)
                readings = [
                    {"sensor": n, "time": when, "value": v}
                    for n, v in zip(self._names, row, strict=True)
                    if v
                ]
                began, self._step = time.perf_counter(), self._step + 1
                self.agents[0].push(readings)
                if max(one.last_time for one in self.agents[0].bulletin().sensors) == when:
                    delays.append(time.perf_counter() - began)

        thread = threading.Thread(target=feed)
        thread.start()
        try:
            yield delays
        finally:
            stop.set()
            thread.join()

    def _row(self, step: int) -> tuple[str, list[str]]:
        return f"{START + np.timedelta64(5 * step, 'm')}:00", self._rows[step % len(self._rows)]

    def _healthy(self) -> bool:
        with contextlib.suppress(Unreachable):
            return self.client.fleet().health.ok
        return False

    def _loaded(self, agent: AgentProcess) -> bool:
        return agent.report().newest_reading == self._row(HISTORY_STEPS - 1)[0]

    def _agent(self, root: Path, number: int) -> AgentProcess:
        name, count = f"rsu-{number}", SENSORS[number]
        enrol(self.client.invite([Newcomer(name=name)])[0].token, root / name)
        rows = [("time", self._names), *map(self._row, range(HISTORY_STEPS))]
        (root / f"{name}.csv").write_text("".join(f"{when},{','.join(row[:count])}\n" for when, row in rows))
        agent = AgentProcess(root / name, f"data.paths={root / name}.csv", "data.quantity=speed")
        return agent.start(wrapper=_elsewhere() if number else ())


def _elsewhere() -> list[str]:
    """Keeps what stands for other machines to one core, so that it cannot take them all from the measured agent."""
    return ["taskset", "-c", str(max(os.sched_getaffinity(0)))]


def training(rig: Rig, _: argparse.Namespace) -> Figures:
    """The default job. Requests for all sensors' forecasts, each on a new connection, go on throughout.

    Each is paired with one to an agent that has nothing to do, which shows the machine's own delays.
    """
    agent, job_id = rig.agents[0], rig.submit()
    times_ms: dict[AgentProcess, list[float]] = {agent: [], rig.control: []}
    until(lambda: agent.report().model, "the job to start")
    with rig.feeding(2.0) as delays:
        while rig.running(job_id):
            for asked in [*times_ms] * 50:
                began = time.perf_counter()
                status = asked.call("/forecast")[0]
                times_ms[asked].append(1000 * (time.perf_counter() - began))
                assert status == 200
                time.sleep(0.005)
    report = agent.report()
    return {
        "updates": report.jobs[-1].updates,
        "requests": len(times_ms[agent]),
        "request_p50_ms": float(np.median(times_ms[agent])),
        "request_p99_ms": float(np.quantile(times_ms[agent], 0.99)),
        "control_p99_ms": float(np.quantile(times_ms[rig.control], 0.99)),
        "reading_to_forecast_p50_ms": 1000 * statistics.median(delays),
        "reading_to_forecast_max_ms": 1000 * max(delays),
        "peak_mib": report.peak_mib,
        "reader_peak_mib": report.reader_peak_mib,
    }


def endurance(rig: Rig, options: argparse.Namespace) -> Figures:
    """Many short rounds. Resident size is compared between the second tenth of the samples and the last."""
    agent, job_id, sizes = rig.agents[0], rig.submit(f"rounds={options.rounds}", *SHORT_ROUNDS), []
    assert agent.process
    process = psutil.Process(agent.process.pid)
    with rig.feeding(5.0):
        while rig.running(job_id):
            for _sample in range(10):
                sizes.append(process.memory_info().rss / 2**20)
                time.sleep(0.053)
    tenths, report = np.array_split(sizes, 10), agent.report()
    return {
        "updates": report.jobs[-1].updates,
        "early_rss_mib": float(np.median(tenths[1])),
        "late_rss_mib": float(np.median(tenths[-1])),
        "most_sampled_rss_mib": max(sizes),
        "peak_mib": report.peak_mib,
    }


def idle(rig: Rig, options: argparse.Namespace) -> Figures:
    """Weighs each kind of exchange with its timer shortened, then counts how many of each a month has."""
    held = load_credentials(rig.agents[0].state)
    keepalive_s, short_s = held.broker.keepalive_s, int(QUIET_S) + 2
    timers = ((keepalive_s, heartbeat.EVERY_S), (short_s, heartbeat.EVERY_S), (keepalive_s, short_s))
    meters, renewal = [WireMeter(rig.broker_port) for _ in timers], WireMeter(rig.api_port)
    for agent, meter, (keep_s, every_s) in zip(rig.agents, meters, timers, strict=True):
        agent.stop()
        agent.start(METERED.format(broker=meter.port, api=renewal.port, keepalive_s=keep_s, every_s=every_s))
    until(lambda: all(len(meter.bursts) > 3 for meter in meters[1:]) and meters[0].bursts, "exchanges")
    ping, beat = (max(size for _, size in meter.bursts[2:]) for meter in meters[1:])
    connection, renew = sum(size for _, size in meters[0].bursts), max(size for _, size in renewal.bursts)
    renewals = MONTH_S / held.membership.grant.ask_every_s
    month = MONTH_S * (ping / keepalive_s + beat / heartbeat.EVERY_S + connection / 86_400) + renewals * renew
    figures: Figures = {
        "keepalive_bytes": ping,
        "heartbeat_bytes": beat,
        "connection_bytes": connection,
        "renewal_bytes": renew,
        "month_mb": month / 1e6,
        "flapping_month_mb": (month + MONTH_S / heartbeat.REFILL_S * beat) / 1e6,
    }
    if span_s := 60 * options.idle_minutes:  # the first agent's timers are the real ones
        for agent in rig.agents[1:]:
            agent.stop()
        time.sleep(span_s)
        watched = sum(size for _, size in meters[0].bursts) - connection
        figures |= {"watched_bytes": watched, "watched_month_mb": watched * MONTH_S / span_s / 1e6}
    return figures


STUDIES = {"training": training, "endurance": endurance, "idle": idle}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--rounds", type=int, default=1000, help="of the endurance study")
    parser.add_argument(
        "--idle-minutes", type=float, default=0, help="also watch an agent on its real timers"
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    options, results = parser.parse_args(), {}
    if unknown := set(options.studies) - STUDIES.keys():
        parser.error(f"no study {min(unknown)!r}; choose from {', '.join(STUDIES)}")
    sys.setswitchinterval(1e-4)  # or the thread that sends readings would hold up the one that times requests
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        rig = Rig(Path(folder), stack)
        for name in (name for name in STUDIES if name in (options.studies or STUDIES)):
            began = time.monotonic()
            figures = STUDIES[name](rig, options)
            results[name] = figures | {"seconds": time.monotonic() - began, "load": psutil.getloadavg()[0]}
            print(
                name,
                *(f"  {key:<28}{value:>10.5g}" for key, value in results[name].items()),
                sep="\n",
                flush=True,
            )
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
