"""Reads a table in spite of its bad lines and cells, which are set aside and counted."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from edge_agent.intake.files import Source
from edge_agent.intake.reader import read_series
from edge_agent.intake.series import Series
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.table import LineError


@dataclass(frozen=True)
class Flaw:
    error: LineError
    cell: str | None  # the text, wherever it stands; None if the whole line was left out

    def count_in(self, lines: bytes, encoding: str) -> int:
        """How many cells of these lines have the flaw's text."""
        edge = r'[^,;\t|\r\n" ]'
        cell = rf"(?<!{edge}){re.escape(self.cell or '')}(?!{edge})"
        return len(re.findall(cell, lines.decode(encoding, "replace")))


def read_mended(source: Source, data: DataSettings, most: int, by_line: bool) -> tuple[Series, list[Flaw]]:
    """Past `most` flaws the first is raised, as the fault then lies with the settings or the whole file.

    Without `by_line` no line is left out: in a bare matrix that would shift the times of all that follow.
    """
    flaws: list[Flaw] = []
    while True:
        try:
            return read_series([Path(source.place)], data, [source]), flaws
        except LineError as error:
            if len(flaws) >= most:
                raise (flaws[0].error if flaws else error) from None
            if error.text and error.text not in data.missing:
                data = msgspec.structs.replace(data, missing=(*data.missing, error.text))
                flaws.append(Flaw(error, error.text))
                continue
            lines = source.data.splitlines(keepends=True)
            if not by_line or not 0 < error.line <= len(lines) or not lines[error.line - 1].strip():
                raise
            lines[error.line - 1] = b"\r\n"
            source = replace(source, data=b"".join(lines))
            # Calling the text missing did not help, so it was no reading.
            flaws = [flaw for flaw in flaws if flaw.cell is None or flaw.cell != error.text]
            flaws.append(Flaw(error, None))
