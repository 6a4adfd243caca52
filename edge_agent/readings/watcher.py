"""Watches files and folders, and has a child process read whatever has changed."""

import contextlib
import logging
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from edge_agent.intake.files import list_folder
from edge_agent.intake.settings import DataSettings
from edge_agent.readings.child import python_environment
from edge_agent.readings.cursor import LENGTH, Cursor, Delivery, Errand, Order, Stamp
from edge_agent.readings.settings import ReadingSettings
from edge_agent.readings.store import Store
from fleet_core.errors import InputError

CHILD_S = 600.0  # then it is ended, and the next one goes on from its cursors
RETRY_S = 60.0  # after a file could not be opened, or the child died on it
_PREFIX = "file:"

log = logging.getLogger(__name__)


class Watcher:
    def __init__(self, store: Store, data: DataSettings, settings: ReadingSettings) -> None:
        self.problems: dict[str, str] = {}  # by path
        self.child_peak_mib = 0.0
        self._store, self._settings = store, settings
        self._paths = [Path(path).absolute() for path in data.paths]
        self._data = msgspec.structs.replace(data, graph=None, outside_paths=(), min_coverage=0.0)
        self._cursors = {
            name.removeprefix(_PREFIX): msgspec.json.decode(body, type=Cursor)
            for name, body in store.records(_PREFIX).items()
        }
        self._seen: dict[str, tuple[Stamp, float]] = {}  # with the time since which it has been so
        self._tried: dict[str, tuple[Stamp, bool, float]] = {}  # settled or not, and when to try it again
        self._child: subprocess.Popen[bytes] | None = None

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self.look()
            stopping.wait(self._settings.poll_s)

    def interrupt(self) -> None:
        if child := self._child:
            child.kill()

    def look(self) -> None:
        now, errands, present = time.monotonic(), [], set()
        for path, name, stamp in self._files():
            present.add(path)
            if path not in self._seen or self._seen[path][0] != stamp:
                self._seen[path] = stamp, now
            cursor = self._cursors.get(path, Cursor())
            quiet_s = max(now - self._seen[path][1], time.time() - stamp[2] / 1e9)
            settled = quiet_s >= self._settings.settle_s
            tried = self._tried.get(path)
            if cursor.stamp != stamp and not (tried and tried[:2] == (stamp, settled) and now < tried[2]):
                self._tried[path] = stamp, settled, now + RETRY_S
                errands.append((stamp[2], Errand(path, name, cursor, settled)))
        self._forget(present)
        if errands:  # oldest first, so that a later file's corrections stand
            self._read([errand for _, errand in sorted(errands, key=lambda pair: pair[0])])
            self._store.flush()

    def _files(self) -> Iterator[tuple[str, str, Stamp]]:
        for root in self._paths:
            try:
                files = list_folder(root) if root.is_dir() else [root]
                root.stat()
            except (InputError, OSError) as error:
                self._note(
                    str(root), f"{root}: {error.strerror}" if isinstance(error, OSError) else str(error)
                )
                continue
            if root.is_dir():
                self.problems.pop(str(root), None)
            for file in files:
                try:
                    facts = file.stat()
                    str(file).encode()
                except (OSError, UnicodeError):  # it has just been rotated away, or has no usable name
                    continue
                name = file.name if file == root else file.relative_to(root).as_posix()
                yield str(file), name, (facts.st_ino, facts.st_size, facts.st_mtime_ns)

    def _forget(self, present: set[str]) -> None:
        """A file that was named in the settings keeps its cursor while it is away, as in mid-rotation."""
        kept = present | {str(root) for root in self._paths}
        if gone := self._cursors.keys() - kept:
            self._store.keep({_PREFIX + path: None for path in gone})
        for table in (self._cursors, self._seen, self._tried, self.problems):
            for path in table.keys() - kept:
                del table[path]

    def _read(self, errands: list[Errand]) -> None:
        order = msgspec.msgpack.encode(Order(errands, self._data, self._store.meaning))
        waiting = dict.fromkeys(errand.path for errand in errands)
        for delivery in self._deliveries(order):
            self._take(delivery)
            if delivery.final:
                del waiting[delivery.path]
        for number, path in enumerate(waiting):
            if number:
                del self._tried[path]  # the file before it must not keep it out
            else:
                self._note(path, f"{path}: its reader was stopped, as for lack of memory. Split the file")

    def _deliveries(self, order: bytes) -> Iterator[Delivery]:
        command = [sys.executable, "-P", "-m", "edge_agent.readings.child"]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=python_environment()
        ) as child:
            assert child.stdin and child.stdout
            self._child, alarm = child, threading.Timer(CHILD_S, child.kill)
            alarm.daemon = True
            alarm.start()
            try:
                with contextlib.suppress(BrokenPipeError), child.stdin:
                    child.stdin.write(order)
                while len(prefix := child.stdout.read(LENGTH.size)) == LENGTH.size:
                    (size,) = LENGTH.unpack(prefix)
                    if len(packed := child.stdout.read(size)) == size:
                        yield msgspec.msgpack.decode(packed, type=Delivery)
            finally:
                alarm.cancel()
                child.kill()

    def _take(self, delivery: Delivery) -> None:
        path, cursor, problem = delivery.path, delivery.cursor, delivery.problem
        self.child_peak_mib = max(self.child_peak_mib, delivery.peak_mib)
        try:
            self._store.learn(delivery.meaning)
        except InputError as error:
            self._note(path, f"{path}: {error}")
            return
        # A file at fault is tried again after a restart, as the settings may have been mended.
        stored = msgspec.structs.replace(cursor, stamp=None) if problem else cursor
        self._store.add(delivery.parcel, delivery.receipt, {_PREFIX + path: msgspec.json.encode(stored)})
        self._cursors[path] = cursor
        for said in delivery.receipt.problems:
            log.warning("set aside: %s", said)
        if problem:
            self._note(path, problem)
        elif delivery.final:
            self.problems.pop(path, None)

    def _note(self, path: str, problem: str) -> None:
        if self.problems.get(path) != problem:
            log.warning("%s", problem)
        self.problems[path] = problem
