"""The road graph and the outside signals of a live device, read again whenever their files change.

Like the readings, they are parsed by a short-lived process, so the table library's memory is never the agent's.
"""

import logging
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from edge_agent.intake.files import list_folder
from edge_agent.intake.series import Series
from edge_agent.intake.settings import DAY_S, DataSettings
from edge_agent.readings.child import python_environment
from fleet_core.arrays import Floats, Indices, pack_weights, unpack_weights
from fleet_core.errors import InputError

POLL_S = 5.0
CHILD_S = 120.0
DAYS_AHEAD = 2  # that signals are laid out for, past the days of the readings

log = logging.getLogger(__name__)


class Request(msgspec.Struct, frozen=True):
    data: DataSettings
    sensors: tuple[str, ...]
    step_s: int
    days: tuple[int, ...]

    @property
    def seconds(self) -> Indices:
        return np.ravel(np.array(self.days)[:, None] * DAY_S + np.arange(0, DAY_S, self.step_s))


class Found(msgspec.Struct, frozen=True):
    graph: bytes | None = None
    outside: bytes | None = None
    names: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()


class Surroundings:
    """A file that cannot be read is named in `problems`, and what it last held stays in use."""

    def __init__(
        self, data: DataSettings, read: Callable[[], Series | None], on_change: Callable[[], None]
    ) -> None:
        self.problems: tuple[str, ...] = ()
        self._data, self._read, self._on_change = data, read, on_change
        self._asked: object = None
        self._graph: tuple[Request, Floats] | None = None
        self._outside: tuple[Request, Floats, tuple[str, ...]] | None = None

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self.look()
            stopping.wait(POLL_S)

    def look(self) -> None:
        if not (self._data.graph or self._data.outside_paths) or not (series := self._read()):
            return
        days = np.unique(series.times.astype(np.int64) // DAY_S).tolist()
        days += range(days[-1] + 1, days[-1] + 1 + DAYS_AHEAD)
        request = Request(self._data, series.sensors, series.step_s, tuple(days))
        if (asked := (request, self._stamps())) == self._asked:
            return
        self._asked, found = asked, _ask_child(request)
        if found.graph is not None:
            self._graph = request, unpack_weights(found.graph).reshape(len(request.sensors), -1)
        if found.outside is not None:
            self._outside = request, unpack_weights(found.outside).reshape(-1, len(found.names)), found.names
        for problem in set(found.problems) - set(self.problems):
            log.warning("%s", problem)
        self.problems = found.problems
        self._on_change()

    def graph(self, series: Series) -> Floats | None:
        """Among the sensors of `series`. One that has come since the file was read has no links yet."""
        if self._graph is None:
            return None
        request, graph = self._graph
        index = {name: row for row, name in enumerate(request.sensors)}
        rows = [index.get(name, -1) for name in series.sensors]
        return np.pad(graph, (0, 1))[np.ix_(rows, rows)]

    def around(self, series: Series) -> Series:
        """`series` with the outside signals, which are unknown at times that were not laid out."""
        if self._outside is None:
            return series
        request, signals, names = self._outside
        laid, seconds = request.seconds, series.times.astype(np.int64)
        rows = np.searchsorted(laid, seconds).clip(max=len(laid) - 1)
        outside = np.where((laid[rows] == seconds)[:, None], signals[rows], np.float32(np.nan))
        return replace(series, outside=outside, outside_names=names)

    def _stamps(self) -> list[tuple[int, int, int] | None]:
        stamps: list[tuple[int, int, int] | None] = []
        for root in map(Path, filter(None, (self._data.graph, *self._data.outside_paths))):
            try:
                facts = [file.stat() for file in (list_folder(root) if root.is_dir() else [root])]
                stamps += [(one.st_ino, one.st_size, one.st_mtime_ns) for one in facts]
            except (InputError, OSError):
                stamps.append(None)
        return stamps


def _ask_child(request: Request) -> Found:
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=msgspec.msgpack.encode(request),
            stdout=subprocess.PIPE,
            env=python_environment(),
            timeout=CHILD_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return Found(
            problems=("the reader of data.graph and data.outside_paths was stopped. Give smaller files",)
        )
    return msgspec.msgpack.decode(child.stdout, type=Found)


def _find(request: Request) -> Found:
    from edge_agent.intake.graph import read_graph
    from edge_agent.intake.outside import join_signals, read_signal_files

    data, graph, outside, problems = request.data, None, None, []
    names: tuple[str, ...] = ()
    try:
        graph = pack_weights(read_graph(Path(data.graph), request.sensors, data)) if data.graph else None
    except InputError as error:
        problems.append(str(error))
    try:
        joined, names, _ = join_signals(read_signal_files(data)[0], request.seconds, request.step_s)
        outside = None if joined is None else pack_weights(joined)
    except InputError as error:
        problems.append(str(error))
    return Found(graph, outside, names, tuple(problems))


if __name__ == "__main__":
    sys.stdout.buffer.write(
        msgspec.msgpack.encode(_find(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Request)))
    )
