"""Where runs happen: on this machine, or on a Ray cluster."""

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from fleet_core.errors import InputError
from wayside.tuning.runs import Figures, run_job

CONNECT_S = 5.0

T = TypeVar("T")


@dataclass(frozen=True)
class Executor:
    submit: Callable[[str, bool], Future[Figures | str]]  # takes the arguments of `run_job`
    slots: int  # runs at a time

    def run(self, jobs: Iterable[tuple[T, str]], with_test: bool) -> Iterator[tuple[T, Figures | str]]:
        """Results as they come. It asks for a job only when a slot is free, so a search learns from all before."""
        waiting, running = iter(jobs), dict[Future[Figures | str], T]()
        while True:
            for label, job in islice(waiting, self.slots - len(running)):
                running[self.submit(job, with_test)] = label
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()


def _run_here(job: str, with_test: bool) -> Future[Figures | str]:
    future: Future[Figures | str] = Future()
    future.set_result(run_job(job, with_test))
    return future


HERE = Executor(_run_here, 1)  # a simulation takes all cores by itself


@contextlib.contextmanager
def open_executor(ray_address: str | None) -> Iterator[Executor]:
    if ray_address is None:
        yield HERE
        return
    _check_reachable(ray_address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError("ray is missing. Install the ray extra: pip install '.[ray]'") from None
    try:
        ray.init(address=ray_address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError) as error:
        raise InputError(f"--ray {ray_address}: {error}. Run this on a node of that cluster") from None
    try:
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        cores = [int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"]]
        if not any(cores):
            raise InputError(f"--ray {ray_address}: no node of the cluster offers a CPU. Start one that does")
        each = min(filter(None, cores))  # a run takes the whole of the smallest node
        remote = ray.remote(num_cpus=each)(run_job)
        yield Executor(lambda *job: remote.remote(*job).future(), sum(count // each for count in cores))
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for minutes, and would start a cluster if the address were `local`."""
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 65_536):
        raise InputError(f"--ray {address}: give the head node as HOST:PORT, as in 10.0.0.5:6379")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"--ray {address}: cannot connect ({error}). Check `ray status`") from None
