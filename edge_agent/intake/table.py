"""A table of text cells that knows where each came from, whatever the format of its file."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from edge_agent.intake import cells, vocabulary
from fleet_core.arrays import Indices
from fleet_core.errors import InputError

MAX_CELLS = 200_000_000
MAX_COLUMNS = 20_000
_FORMATTED_ID = re.compile(
    r"\d{1,30}\.0|[1-9]\d{0,2}([, ]\d{3}){1,9}|\d\.\d+[eE]\+[01]\d|[\uff10-\uff19]{1,30}"
)


class NoReadingsError(InputError):
    """The file is something else, such as a list of sites. In a folder it is passed over."""


class LineError(InputError):
    """One line is at fault, or with `text` one cell of it, so the rest of the file may be sound."""

    def __init__(self, message: str, line: int = 0, text: str | None = None) -> None:
        super().__init__(message)
        self.line, self.text = line, text


@dataclass(frozen=True)
class Table:
    place: str
    header: tuple[str, ...] | None
    body: pd.DataFrame  # text; its columns count from 0 and its index is the line number
    title: tuple[tuple[str, ...], ...] = ()  # the rows above the header
    comma_is_taken: bool = True  # by the separator or by typed cells, so 1.234 has a decimal point
    empty_lines: tuple[int, ...] = ()  # lines of bare separators between rows
    notes: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return self.body.shape[1]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """For messages and settings. A column without a name goes by its number, from 1."""
        header = self.header or ("",) * self.width
        return tuple(name or f"column {column + 1}" for column, name in enumerate(header))

    @cached_property
    def roles(self) -> tuple[str, ...]:
        return tuple(vocabulary.role(name) for name in self.header or ("",) * self.width)

    @cached_property
    def kinds(self) -> tuple[cells.Kind, ...]:
        """What most cells of each column are, judged by rows spread over the table."""
        rows = np.unique(np.linspace(0, len(self.body) - 1, 25 if self.width < 50 else 5).astype(int))
        kinds = [usual_kind(column) for column in self.body.iloc[rows].to_numpy().T.tolist()]
        return tuple(
            usual_kind(self.texts(column)[1][:50]) if kind == "blank" else kind
            for column, kind in enumerate(kinds)
        )

    def under_first_row(self) -> "Table":
        """The table with its first row for a header."""
        return replace(self, header=tuple(map(as_id, self.body.iloc[0])), body=self.body.iloc[1:])

    def with_role(self, *roles: str) -> list[int]:
        return [column for column, role in enumerate(self.roles) if role in roles]

    def texts(self, column: int) -> tuple[Indices, list[str]]:
        """The column's distinct texts, and which of them each row holds."""
        codes, texts = pd.factorize(self.body[column])
        return codes, texts.tolist()

    def labels(self, columns: Sequence[int]) -> tuple[Indices, list[str]]:
        """Like `texts`, for ids: tidied, and joined with a slash when there are several columns."""
        codes, labels = np.zeros(len(self.body), np.int64), [""]
        for column in columns:
            more, texts = self.texts(column)
            codes, pairs = pd.factorize(codes * len(texts) + more)
            parts = [(labels[pair // len(texts)], as_id(texts[pair % len(texts)])) for pair in pairs]
            labels = ["/".join(filter(None, part)) for part in parts]
        merged, distinct = pd.factorize(np.array(labels, object))
        return merged[codes], distinct.tolist()

    def find(self, name: str, setting: str) -> int:
        found = self.matches(name)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{self.place}: {len(found)} columns are called {name!r}. Rename all but one of them"
            )
        nearest = difflib.get_close_matches(name, self.names, n=1, cutoff=0)[0]
        raise InputError(
            f"{self.place}: {setting} asks for a column {name!r}, but the columns are {listing(self.names)}. "
            f"Did you mean {nearest!r}?"
        )

    def matches(self, name: str) -> list[int]:
        """The columns of that name: exactly, else regardless of spelling, else of a unit in brackets."""
        for spell in (str, vocabulary.key, lambda text: vocabulary.key(vocabulary.without_unit(text))):
            if found := [column for column, own in enumerate(self.names) if spell(own) == spell(name)]:
                return found
        return []

    def refuse(self, column: int, text: str, problem: str) -> InputError:
        """An error that points at the first cell of the column with this text."""
        line = self.body.index[int(np.argmax((self.body[column] == text).to_numpy()))]
        name = f" ({self.header[column][:40]!r})" if self.header and self.header[column] else ""
        message = f"{self.place}, line {line}, column {column + 1}{name}: {text[:40]!r} {problem}"
        return LineError(message, int(line), text)


def usual_kind(texts: Sequence[str]) -> cells.Kind:
    found = list(map(cells.kind, texts))
    candidates: list[cells.Kind] = ["date", "number", "clock", "text"]
    return max((kind for kind in candidates if kind in found), key=found.count, default="blank")


def as_id(text: str) -> str:
    """Spreadsheets write the id 773869 as 773869.0, 773,869 or 7.73869e+05 at times."""
    text = cells.tidy(text)
    if not _FORMATTED_ID.fullmatch(text):
        return text
    number = Decimal(text.replace(",", "").replace(" ", ""))
    return str(int(number)) if number == int(number) else text


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def check_cells(place: str, rows: int, columns: int, most: int = MAX_CELLS) -> None:
    if columns > MAX_COLUMNS or rows * columns > most:
        raise InputError(
            f"{place}: {rows:,} rows of {columns:,} columns is past the limit of {most:,} cells and "
            f"{MAX_COLUMNS:,} columns in one file. Split it into several files"
        )
