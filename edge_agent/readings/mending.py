"""Reads a table in spite of its bad lines and cells, which are set aside and counted."""

import re
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import msgspec

from edge_agent.intake.files import Source
from edge_agent.intake.reader import read_series
from edge_agent.intake.series import Series
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.table import LineError
from fleet_core.errors import InputError

TITLE_LINES = 20  # of a new file, where a line that is not text points to the wrong encoding
MOST_GARBLED = 0.02  # of a new file's lines, for the same reason


class Patience(Enum):
    """How many flaws are mended before the fault is taken to lie with the settings, or with the whole file."""

    NEW = 50
    PROVEN = 200  # the file has been read before


@dataclass(frozen=True)
class Flaw:
    error: LineError
    cell: str | None = None  # the text, wherever it stands; None if the whole line was left out

    def count_in(self, lines: bytes, encoding: str) -> int:
        """How many cells of these lines have the flaw's text."""
        edge = r'[^,;\t|\r\n" ]'
        cell = rf"(?<!{edge}){re.escape(self.cell or '')}(?!{edge})"
        return len(re.findall(cell, lines.decode(encoding, "replace")))


def read_mended(source: Source, data: DataSettings, patience: Patience) -> tuple[Series, list[Flaw]]:
    # A bare matrix keeps its lines: to leave one out would shift the times of all that follow.
    by_line = data.start is None and b"\0" not in source.data[:512]
    flaws: list[Flaw] = []
    while True:
        try:
            return read_series([Path(source.place)], data, [source]), flaws
        except InputError as error:
            if len(flaws) >= patience.value:
                raise flaws[0].error from None
            lines = source.data.splitlines(keepends=True) if by_line else []
            bad = _garbled(source.place, lines, data.encoding, patience)
            if not bad and isinstance(error, LineError):
                if error.text and error.text not in data.missing:
                    data = msgspec.structs.replace(data, missing=(*data.missing, error.text))
                    flaws.append(Flaw(error, error.text))
                    continue
                # Calling the text missing did not help, so it was no reading.
                flaws = [flaw for flaw in flaws if flaw.cell is None or flaw.cell != error.text]
                bad = [error] if 0 < error.line <= len(lines) and lines[error.line - 1].strip() else []
            if not bad:
                raise
            for one in bad:
                lines[one.line - 1] = b"\r\n"
            source = replace(source, data=b"".join(lines))
            flaws += map(Flaw, bad)


def _garbled(place: str, lines: list[bytes], encoding: str, patience: Patience) -> list[LineError]:
    """Lines that a power cut or a noisy cable has left as no text at all, or with a quote open."""
    numbers = [
        number
        for number, line in enumerate(lines, 1)
        if b"\0" in line or line.count(b'"') % 2 or "\ufffd" in line.decode(encoding, "replace")
    ]
    telling = numbers and (numbers[0] <= TITLE_LINES or len(numbers) > MOST_GARBLED * len(lines))
    if patience is Patience.NEW and telling:
        return []
    problem = "garbled, or not in the encoding that data.encoding names"
    return [LineError(f"{place}, line {number}: {problem}", number) for number in numbers]
