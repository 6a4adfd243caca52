"""The processes that host simulated devices: one a core, each gone as soon as its parent is."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class FarLine(Connection):
    """To a process on another machine. No pipe can be handed to that, so one for frames comes with it."""

    pipe: Connection


@dataclass(frozen=True)
class Crew:
    """Where a simulation's devices run."""

    size: int  # processes that can work at once
    hire: Callable[[int], contextlib.AbstractContextManager[list[Connection]]]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def hire(count: int, module: str = "wayside.simulation.worker") -> Iterator[list[Connection]]:
    """A line to each worker. They have a session of their own, so that Ctrl-C reaches the parent alone."""
    with contextlib.ExitStack() as stack:
        lines = []
        for _ in range(count):
            line, far_end = Pipe()
            command = [sys.executable, "-P", "-m", module, str(far_end.fileno())]
            with far_end:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    pass_fds=[far_end.fileno()],
                    env=os.environ | ONE_THREAD,
                    start_new_session=True,
                )
            lines.append(stack.enter_context(line))
            stack.enter_context(process)
            stack.callback(process.kill)
        yield lines
