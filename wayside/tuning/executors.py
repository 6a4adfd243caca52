"""Where runs happen: on this machine, or on a Ray cluster."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from wayside.simulation.ray_cluster import joined
from wayside.tuning.runs import Figures, run_job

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
    with joined(ray_address) as cores:
        import ray

        each = min(cores)  # a run takes the whole of the smallest node
        remote = ray.remote(num_cpus=each)(run_job)
        yield Executor(lambda *job: remote.remote(*job).future(), sum(count // each for count in cores))
