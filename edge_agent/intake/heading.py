"""Finds the separator, the header and the first row of data in the opening lines of a text table."""

import csv
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from edge_agent.intake import cells, vocabulary
from edge_agent.intake.table import usual_kind

Row = Sequence[str]


@dataclass(frozen=True)
class Heading:
    header_row: int | None
    first_row: int  # of data
    anchor: int  # the column that marks a row as data: its date, or else its first number
    dated: bool


def find_separator(lines: Sequence[str]) -> str:
    """The one that splits most lines alike. On a tie it is not the comma, which may be a decimal mark."""
    lines = [line for line in lines if line.strip()]
    if lines and lines[0].strip('" \n').lower() in ("sep=,", "sep=;", "sep=|", "sep=\t"):
        return lines[0].strip('" \n')[4]
    scores = {}
    for separator in "\t;|,":
        widths = Counter(len(row) for row in split(lines, separator))
        several = [count for width, count in widths.items() if width > 1]
        if sum(several) * 2 >= len(lines) > 0:
            scores[separator] = max(several)
    if scores:
        return max(scores, key=lambda separator: scores[separator])
    last = lines[-1].split() if lines else []
    return " " if len(last) > 1 and cells.kind(last[-1]) == "number" else ","


def split(lines: Sequence[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def find_heading(rows: Sequence[Row], has_header: bool | None) -> Heading | None:
    """None if no rows look like data. What data looks like is learned from the later rows."""
    filled = [index for index, row in enumerate(rows) if _filled(row)]
    if not filled:
        return None
    late = [rows[index] for index in filled[len(filled) // 2 :]]
    late = late[:: max(1, len(late) // 7)]
    width = Counter(map(len, late)).most_common(1)[0][0]
    kinds = [usual_kind([row[column] for row in late if column < len(row)]) for column in range(width)]
    numeric = [column for column, kind in enumerate(kinds) if kind == "number"]
    dated = "date" in kinds
    if not dated and not numeric:
        return Heading(None, filled[0], 0, False) if has_header is False else None
    anchor = kinds.index("date") if dated else numeric[0]

    def has_date(index: int) -> bool:
        return dated and _kind(rows[index], anchor) == "date"

    def is_data(index: int) -> bool:
        found = [_kind(rows[index], column) for column in numeric]
        if dated:
            return has_date(index) and (not numeric or "number" in found)
        if "number" not in found:  # a row of NaN is data too
            return set(found) == {"blank"} and _filled(rows[index]) == width
        return found.count("number") > found.count("text") + found.count("date")

    first = next((index for index in filled if is_data(index)), None)
    if first is None:
        return None
    above = [index for index in filled if index < first]
    while above and has_date(above[-1]):  # the first rows may have no readings
        first = above.pop()
    used = sum(kind != "blank" for kind in kinds)
    header = None if has_header is False else _choose_header(rows, above, used)
    # As in "time,101,102" above times that are numbers too.
    corner = rows[first][0].strip().lower()
    names_ids = not dated and kinds[0] == "number" and (corner == "t" or bool(vocabulary.role(corner)))
    if (has_header and header is None) or (has_header is not False and names_ids):
        return Heading(first, first + 1, anchor, dated)
    if header is None:
        return Heading(None, first, anchor, dated)
    # Under the header, a row without numbers gives units. One with numbers is data, and will be refused.
    damaged = [i for i in above if i > header and "number" in [_kind(rows[i], c) for c in numeric]]
    return Heading(header, min([first, *damaged]), anchor, dated)


def _choose_header(rows: Sequence[Row], above: Sequence[int], used: int) -> int | None:
    """Of the full rows just above the data, the one that names most: not the groups, nor the units."""
    least = max(min(2, used), used / 2)
    full = [i for i in above[-4:] if _filled(rows[i]) + (not rows[i][0].strip()) >= least]

    def worth(index: int) -> tuple[bool, int, int, int]:
        names = {cells.tidy(name) for name in rows[index]} - {""}
        known = sum(bool(vocabulary.role(name) or vocabulary.quantity(name)) for name in names)
        texts = sum(cells.kind(name) == "text" for name in names)
        return len(names) >= used - 1, known, texts, index

    return max(full, key=worth, default=None)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _kind(row: Row, column: int) -> cells.Kind:
    return cells.kind(row[column]) if column < len(row) else "blank"
