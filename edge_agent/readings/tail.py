"""Finds the new readings in a watched file.

A growing text file is never read twice over. Its head, some lines that were taken before and the new lines go
through the ordinary reader; so do the first two alone; and whatever differs is new.
"""

import contextlib
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from edge_agent.intake.files import Source, open_sources, stem_of
from edge_agent.intake.reader import without_period
from edge_agent.intake.series import Series
from edge_agent.intake.settings import DataSettings, spell_step
from edge_agent.intake.table import LineError
from edge_agent.readings.cursor import Cursor, Delivery, Errand
from edge_agent.readings.mending import Flaw, Patience, read_mended
from edge_agent.readings.records import Meaning, Receipt
from fleet_core.arrays import Flags
from fleet_core.errors import InputError

PART_BYTES = 384 << 10  # read at a time, which bounds memory here and in the agent
PARCEL_READINGS = 50_000  # handed over at a time, from a file that is read whole
OVERLAP_BYTES = 256 << 10  # covers a step, so that finer readings are resampled whole
HEAD_LINES = 130
MAX_WHOLE_BYTES = 64 << 20  # of a file that cannot be read in parts
FEW_LINES = 40  # at a time, through a stretch of bad ones
LEAST_STEPS = 12  # from which a step is believed
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)")
_TEXT_NAMES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".log", "")


class Tail:
    def __init__(self, data: DataSettings, meaning: Meaning) -> None:
        self._data, self._meaning = data, meaning

    def run(self, errand: Errand) -> Iterator[Delivery]:
        path, cursor = Path(errand.path), errand.cursor
        stamp = None
        try:
            with path.open("rb") as file:
                facts = os.fstat(file.fileno())
                stamp = facts.st_ino, facts.st_size, facts.st_mtime_ns
                rewritten = cursor.stamp and cursor.stamp[1] == facts.st_size and cursor.stamp != stamp
                if cursor.offset and (rewritten or not _continues(file, cursor)):
                    yield from self._finish_rotated(errand)
                    cursor = Cursor()
                if not self._grows_by_lines(path, file):
                    yield from self._whole(errand, facts.st_size)
                else:
                    for delivery in self._parts(errand, file, cursor, facts.st_size):
                        cursor = delivery.cursor
                        yield delivery
                    if cursor.offset < facts.st_size and not errand.settled:
                        stamp = None
            problem = None
        except InputError as error:
            problem = str(error)
        except OSError as error:
            problem = f"{path}: {error.strerror}. Let the agent's user read it"
        yield Delivery(errand.path, msgspec.structs.replace(cursor, stamp=stamp), problem, final=True)

    def _grows_by_lines(self, path: Path, file: BinaryIO) -> bool:
        opening = _bytes(file, 0, 512)
        plain = b"\0" not in opening and not opening.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"<")
        return plain and path.suffix.lower() in _TEXT_NAMES

    def _finish_rotated(self, errand: Errand) -> Iterator[Delivery]:
        """Lines written between the last look and a rotation are in a neighbour now, renamed or copied."""
        path = Path(errand.path)
        for other in path.parent.iterdir():
            if other != path and other.name.startswith(path.stem) and other.is_file():
                with contextlib.suppress(InputError, OSError), other.open("rb") as file:
                    if _continues(file, errand.cursor):
                        settled = msgspec.structs.replace(errand, settled=True)
                        yield from self._parts(settled, file, errand.cursor, other.stat().st_size)
                        return

    def _whole(self, errand: Errand, size: int) -> Iterator[Delivery]:
        too_large = InputError(f"{errand.path}: over 64 MiB unpacked. Split it, or give it as plain CSV")
        if size > MAX_WHOLE_BYTES:
            raise too_large
        for source in open_sources([Path(errand.path)]):
            if len(source.data) > MAX_WHOLE_BYTES:
                raise too_large
            if source.place == errand.path:
                source = replace(source, stem=stem_of(errand.name))
            series, flaws = self._read(source, Patience.NEW)
            receipt, steps = (
                self._count(flaws, source.data, 0, 0),
                max(PARCEL_READINGS // len(series.sensors), 1),
            )
            for first in range(0, len(series.values), steps):
                rows = slice(first, first + steps)
                piece = replace(series, values=series.values[rows], times=series.times[rows])
                yield self._deliver(errand, Cursor(), piece, None, Receipt() if first else receipt)

    def _parts(self, errand: Errand, file: BinaryIO, cursor: Cursor, size: int) -> Iterator[Delivery]:
        while cursor.offset < size:
            part = _bytes(file, cursor.offset, min(cursor.offset + PART_BYTES, size))
            whole = max(part.rfind(b"\n"), part.rfind(b"\r")) + 1
            if not whole and len(part) == PART_BYTES:
                raise InputError(
                    f"{errand.path}: has a line of over 384 KiB. Give a table with a row per line"
                )
            last = errand.settled and cursor.offset + len(part) == size
            if not whole and not last:
                return
            if not whole and cursor.offset:
                # The cursor stays before it, so the line is read again should it grow after all.
                with contextlib.suppress(InputError):
                    delivery = self._part(errand, file, cursor, part)
                    yield msgspec.structs.replace(delivery, cursor=cursor, receipt=Receipt())
                return
            part = part[:whole] or part
            try:
                delivery = self._part(errand, file, cursor, part)
            except LineError:
                if not cursor.offset:
                    raise
                delivery = self._part(errand, file, cursor, part[: _length(part, FEW_LINES)])
            cursor = delivery.cursor
            yield delivery

    def _part(self, errand: Errand, file: BinaryIO, cursor: Cursor, part: bytes) -> Delivery:
        known = _taken_before(file, cursor, everything=self._data.start is not None)
        source = Source(errand.path, stem_of(errand.name), known)
        before = self._read(source, Patience.PROVEN)[0] if known else None
        skipped = len(known.splitlines())
        try:
            series, flaws = self._read(
                replace(source, data=known + part), Patience.PROVEN if known else Patience.NEW
            )
        except LineError as error:
            raise LineError(_relined(error, cursor.lines - skipped)) from None
        receipt = self._count(flaws, part, skipped, cursor.lines - skipped)
        offset = cursor.offset + len(part)
        moved = Cursor(
            offset=offset,
            lines=cursor.lines + len(part.splitlines()),
            head=cursor.head or _length(part, HEAD_LINES),
            clean=offset if receipt.set_aside else cursor.clean,
            digest=_digest(file, offset),
        )
        return self._deliver(errand, moved, series, before, receipt)

    def _read(self, source: Source, patience: Patience) -> tuple[Series, list[Flaw]]:
        data, slot_s = self._data, self._meaning.slot_s
        order = data.date_order or self._meaning.date_order or None
        data = msgspec.structs.replace(data, step=spell_step(slot_s) if slot_s else None, date_order=order)
        series, flaws = read_mended(source, data, patience)
        if not series.dated:
            raise InputError(f"{source.place}: has no times. Add a time column, or set data.start")
        if not slot_s and len(series.values) < LEAST_STEPS:
            raise InputError(f"{source.place}: too short to show its step. Set data.step, as in 5min")
        years = {str(time)[:4] for time in series.times[[0, -1]]}
        if series.sensors == (source.stem,) and any(year in source.stem for year in years):
            series = replace(series, sensors=(without_period(source.stem) or "0",))  # as north_2026-03.csv
        return series, flaws

    def _count(self, flaws: list[Flaw], part: bytes, skipped: int, shift: int) -> Receipt:
        receipt = Receipt()
        for flaw in flaws:
            problem = _relined(flaw.error, shift if flaw.error.line > skipped else 0)
            if flaw.cell is None:
                receipt.refuse("malformed", problem, int(flaw.error.line > skipped))
            else:
                count = max(flaw.count_in(part, self._data.encoding), int(flaw.error.line > skipped))
                receipt.refuse("bad_value", problem, count)
        return receipt

    def _deliver(
        self, errand: Errand, cursor: Cursor, series: Series, before: Series | None, receipt: Receipt
    ) -> Delivery:
        order = dict(series.mapping).get("date_order")
        proven = order if order in ("dmy", "mdy") else ""
        meaning = Meaning(series.step_s, series.quantity, series.unit, str(proven))
        if clash := self._meaning.clash(meaning):
            raise InputError(f"{errand.path}: {clash}. Give files of one kind and unit")
        self._meaning = self._meaning.joined(meaning)
        rows, columns = np.nonzero(_is_new(series, before))
        times, values = series.times[rows].astype(np.int64), series.values[rows, columns]
        packed = columns.astype(np.int64).tobytes(), times.tobytes(), values.tobytes()
        return Delivery(errand.path, cursor, None, meaning, receipt, series.sensors, *packed)


def _is_new(series: Series, before: Series | None) -> Flags:
    new = ~np.isnan(series.values)
    if before:
        _, rows, old_rows = np.intersect1d(series.times, before.times, return_indices=True)
        _, columns, old_columns = np.intersect1d(series.sensors, before.sensors, return_indices=True)
        cells = np.ix_(rows, columns)
        new[cells] &= series.values[cells] != before.values[np.ix_(old_rows, old_columns)]
    return new


def _taken_before(file: BinaryIO, cursor: Cursor, everything: bool) -> bytes:
    """The head and the last lines taken. A bare matrix needs `everything`: its times are its line numbers."""
    start = max(cursor.head, cursor.clean, cursor.offset - OVERLAP_BYTES)
    if everything or start == cursor.head:
        return _bytes(file, 0, cursor.offset)
    recent = _bytes(file, start - 1, cursor.offset)
    return _bytes(file, 0, cursor.head) + recent[_length(recent, 1) :]


def _relined(error: LineError, shift: int) -> str:
    return str(error).replace(f", line {error.line}", f", line {error.line + shift}", 1)


def _length(text: bytes, lines: int) -> int:
    return max((match.end() for match in islice(_LINE.finditer(text), lines)), default=len(text))


def _bytes(file: BinaryIO, start: int, end: int) -> bytes:
    return os.pread(file.fileno(), end - start, start)


def _digest(file: BinaryIO, offset: int) -> int:
    return zlib.crc32(_bytes(file, 0, min(offset, 4096)) + _bytes(file, max(offset - 4096, 0), offset))


def _continues(file: BinaryIO, cursor: Cursor) -> bool:
    return _digest(file, cursor.offset) == cursor.digest
