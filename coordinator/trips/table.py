"""A CSV table with named columns, as GTFS has them. Every refusal names the file, the line and the fix."""

import codecs
import math
from collections.abc import Callable, Collection, Mapping
from typing import IO, Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fleet_core.arrays import Doubles, Flags, Indices
from fleet_core.errors import InputError

MOST_ROWS = 50_000_000


class Table:
    """Each column is held as its distinct values and a code a row, so that each value is parsed once."""

    def __init__(
        self,
        place: str,
        lines: Indices,
        columns: dict[str, tuple[list[str], NDArray[Any]]],
        decimal_comma: bool = False,
    ) -> None:
        self.place, self._lines, self._columns, self._decimal_comma = place, lines, columns, decimal_comma

    @classmethod
    def read(cls, place: str, file: IO[bytes], needed: Collection[str]) -> "Table":
        encoding, separator, skipped = _dialect(file)
        try:
            frame = pd.read_csv(
                file,
                sep=separator,
                skiprows=skipped,
                dtype=object,
                encoding=encoding,
                index_col=False,
                usecols=lambda _: True,  # lets rows end in spare commas
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                nrows=MOST_ROWS + 1,
            )
        except pd.errors.EmptyDataError:
            return cls.empty(place)
        except UnicodeError:
            raise InputError(f"{place}: not UTF-8 text. Save it as UTF-8") from None
        except pd.errors.ParserError as error:
            cause = str(error).strip().rpartition("error: ")[2]
            raise InputError(f"{place}: not a table ({cause}). Look for a quote left open") from None
        if len(frame) > MOST_ROWS:
            raise InputError(f"{place}: over {MOST_ROWS:,} rows. Cut it down to your region")
        columns = {}
        for name in list(frame.columns):
            codes, values = pd.factorize(frame.pop(name).to_numpy())
            columns[name.strip().lower()] = [one.strip() for one in values], codes.astype(np.int32)
        if missing := [name for name in needed if name not in columns]:
            raise InputError(
                f"{place}, line 1: no column {missing[0]}. "
                f"The first line must name the columns, with commas between: {','.join(needed)}"
            )
        table = cls(place, np.arange(len(frame)) + 2 + skipped, columns, separator != ",")
        return table.rows(np.logical_or.reduce([table.given(name) for name in columns]))

    @classmethod
    def empty(cls, place: str) -> "Table":
        return cls(place, np.empty(0, np.int64), {})

    def __len__(self) -> int:
        return len(self._lines)

    def rows(self, which: Flags | Indices) -> "Table":
        columns = {name: (values, codes[which]) for name, (values, codes) in self._columns.items()}
        return Table(self.place, self._lines[which], columns, self._decimal_comma)

    def only(self, *names: str) -> "Table":
        """Refuses any other column that holds something, since a misspelt one would change the meaning."""
        if others := [name for name in self._columns if name not in names and self.given(name).any()]:
            raise InputError(
                f"{self.place}, line 1: unknown column {others[0][:60]!r}. Use {', '.join(names)}"
            )
        return self

    def where(self, row: int) -> str:
        return f"{self.place}, line {self._lines[row]}"

    def refuse(self, row: int, column: str, fix: str) -> NoReturn:
        value = self.text(column)[row]
        raise InputError(f"{self.where(row)}: {column} is {repr(value[:60]) if value else 'empty'}. {fix}")

    def parse(self, column: str, parser: Callable[[str], Any], dtype: type, fix: str = "") -> NDArray[Any]:
        """A column that is absent reads as empty cells. `parser` refuses by ValueError or KeyError."""
        values, codes = self._columns.get(column, ([""], np.zeros(len(self), np.int8)))
        parsed: NDArray[Any] = np.zeros(len(values), dtype)
        refused = np.zeros(len(values), bool)
        for code, value in enumerate(values):
            try:
                parsed[code] = parser(value)
            except (ValueError, KeyError, OverflowError):
                refused[code] = True
        if refused[codes].any():
            self.refuse(int(refused[codes].argmax()), column, fix)
        return parsed.take(codes)

    def text(self, column: str) -> list[str]:
        return list(self.parse(column, str, object))

    def given(self, column: str) -> Flags:
        return self.parse(column, bool, bool)

    def numbers(self, column: str, low: float, high: float, default: float | None = None) -> Doubles:
        def number(text: str) -> float:
            if not text and default is not None:
                return default
            text = text.replace(",", ".") if self._decimal_comma else text
            if "_" in text or not low <= float(text) <= high or math.isinf(float(text)):
                raise ValueError
            return float(text)

        span = f"from {low:g} to {high:g}" if math.isfinite(high) else f"of {low:g} or more"
        return self.parse(column, number, float, f"Give a number {span}, with a point for decimals")

    def whole(self, column: str, low: int, high: float, default: int | None = None) -> Indices:
        numbers = self.numbers(column, low, min(high, 2**53), default)
        if (broken := numbers % 1 > 0).any():
            self.refuse(int(broken.argmax()), column, "Give a whole number")
        return numbers.astype(np.int64)

    def points(self, lat: str, lon: str, default: float | None = None) -> Doubles:
        return np.column_stack([self.numbers(lat, -90, 90, default), self.numbers(lon, -180, 180, default)])

    def refer(self, column: str, ids: Mapping[str, int], home: str) -> Indices:
        return self.parse(column, ids.__getitem__, np.int64, f"Give one that {home} lists")

    def keyed(self, column: str) -> tuple["Table", dict[str, int]]:
        """The table without rows that repeat another exactly, and each id's row in it."""
        first: dict[str, int] = {}
        for row, key in enumerate(self.text(column)):
            earlier = first.setdefault(key, row)
            if not key:
                self.refuse(row, column, "Give each row one")
            if earlier != row and any(v[c[row]] != v[c[earlier]] for v, c in self._columns.values()):
                self.refuse(row, column, f"So is line {self._lines[earlier]}'s. Give each row its own")
        return self.rows(np.array(list(first.values()), np.int64)), {key: i for i, key in enumerate(first)}


def _dialect(file: IO[bytes]) -> tuple[str, str, int]:
    """As a spreadsheet may have saved it: the encoding, the separator, and the lines above the header."""
    opening = file.read(4096)
    file.seek(0)
    encoding = "utf-16" if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    for number, line in enumerate(opening.decode(encoding, "ignore").splitlines()):
        if line.strip():
            return encoding, max(",;\t", key=line.count), number + line.startswith("sep=")
    return encoding, ",", 0
