"""The short-lived process that reads watched files, so that the table library's memory is never the agent's."""

import os
import re
import sys
from pathlib import Path

import msgspec

from edge_agent.readings.cursor import LENGTH, Order


def peak_mib(pid: int | str = "self") -> float:
    """A process's greatest resident size. getrusage would report its parent's, if that was greater."""
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0.0
    return int(found[1]) / 1024 if found else 0.0


def python_environment() -> dict[str, str]:
    """For a child that must import the very code that this process runs."""
    return os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}


def main() -> None:
    os.nice(10)
    from edge_agent.readings.tail import Tail  # after the line above: loading pandas is most of the work

    order = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Order)
    tail = Tail(order.data, order.meaning)
    for errand in order.errands:
        for delivery in tail.run(errand):
            packed = msgspec.msgpack.encode(msgspec.structs.replace(delivery, peak_mib=peak_mib()))
            sys.stdout.buffer.write(LENGTH.pack(len(packed)) + packed)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        main()
    except BrokenPipeError:  # the agent is gone
        os._exit(1)
