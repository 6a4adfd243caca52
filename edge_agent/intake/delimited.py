"""Reads CSV, TSV and their kin into a table, leaving out titles, totals and empty rows."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from statistics import mode

import numpy as np
import pandas as pd

from edge_agent.intake import cells, vocabulary
from edge_agent.intake.files import Source
from edge_agent.intake.heading import Heading, find_heading, find_separator, split
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.table import LineError, NoReadingsError, Table, as_id, check_cells
from fleet_core.arrays import Flags, Indices
from fleet_core.errors import InputError

HEAD_LINES = 120
MAX_LINE = 1 << 20
_DIGIT = re.compile(r"\d")


def read_delimited(source: Source, settings: DataSettings) -> Table:
    try:
        return _read(source, settings)
    except UnicodeError:
        raise _not_text(source, settings) from None
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).strip().rpartition("error: ")[2]
        raise InputError(f"{source.place}: not a table ({cause}). Look for a quote left open") from None


def _read(source: Source, settings: DataSettings) -> Table:
    text = _open(source, settings)
    lines: list[str] = []
    while (
        len(lines) < HEAD_LINES and sum(map(len, lines)) < 2 * MAX_LINE and (line := text.readline(MAX_LINE))
    ):
        lines.append(line)
    if any(line.count("\0") * 4 > len(line) for line in lines):
        raise _not_text(source, settings)
    if max(map(len, lines), default=0) >= MAX_LINE:
        raise InputError(f"{source.place}: has a line of over 1 MiB. Give a table with a row per line")
    separator = find_separator(lines)
    rows = split(lines, separator)
    width = max(map(len, rows), default=0)
    length = max(source.data.count(b"\n"), source.data.count(b"\r"))
    check_cells(source.place, length, width)
    if length * width > 2 * len(source.data) + MAX_LINE:  # each cell takes memory, written or not
        raise InputError(f"{source.place}: most lines are far shorter than the table is wide. Remove them")
    heading = find_heading(rows, settings.header)
    if heading is None or heading.first_row >= len(rows):
        raise NoReadingsError(f"{source.place}: no rows of numbers in it. Check that the export holds data")

    header = None if heading.header_row is None else [as_id(name) for name in rows[heading.header_row]]
    needed = len(header) if header else mode(len(row) for row in rows[heading.first_row :] if any(row))
    width = max(needed, *map(len, rows[heading.first_row :])) + 1  # one spare, to show longer rows
    try:
        body = _read_body(source, settings, separator, heading.first_row, width)
    except pd.errors.ParserError:
        widths = _widths(source, settings, separator, heading.first_row)
        _check_widths(source, widths > width, widths, heading.first_row + 1, needed)
        raise

    empty = _empty_rows(body, heading.anchor)
    keep = ~empty & ~_asides(body, heading, header, empty)
    while needed > 1 and not (header and header[needed - 1]) and _is_blank(body[needed - 1][keep]).all():
        needed -= 1  # a separator at the end of each line
    empty_lines: Sequence[int] = ()
    # The parser pads short rows without a word, so count the fields wherever that may have happened.
    longer = ~np.logical_and.reduce([_is_blank(body[column]) for column in range(needed, width)])
    if longer.any() or _is_blank(body[needed - 1]).any():
        widths = _widths(source, settings, separator, heading.first_row)[: len(body)]
        _check_widths(source, (longer | (widths < needed)) & keep, widths, heading.first_row + 1, needed)
        inside = np.arange(len(body)) < np.flatnonzero(keep).max(initial=0)
        empty_lines = body.index[empty & inside & (widths >= needed)].tolist()
    if not keep.any():
        raise NoReadingsError(f"{source.place}: no rows of numbers in it. Check that the export holds data")

    asides = int((~keep & ~empty).sum())
    top = heading.first_row if heading.header_row is None else heading.header_row
    return Table(
        source.place,
        tuple(header[:needed]) if header else None,
        body.iloc[:, :needed] if keep.all() else body.iloc[keep, :needed],
        tuple(tuple(map(cells.tidy, row)) for row in rows[:top]),
        separator in ", ",
        tuple(empty_lines),
        ["Rows of totals, footnotes or repeated headers are left out."] if asides else [],
    )


def _open(source: Source, settings: DataSettings) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(source.data), encoding=settings.encoding)


def _not_text(source: Source, settings: DataSettings) -> InputError:
    is_leaflet = source.place.lower().endswith(".txt")  # as authorities put beside their data
    return (NoReadingsError if is_leaflet else InputError)(
        f"{source.place}: not {settings.encoding.removesuffix('-sig').upper()} text. Save it as CSV UTF-8, "
        "or name its encoding, as in --set data.encoding=cp1252 or utf-16"
    )


def _read_body(source: Source, settings: DataSettings, separator: str, skip: int, width: int) -> pd.DataFrame:
    text = _open(source, settings)
    for _ in islice(csv.reader(text, delimiter=separator, skipinitialspace=True), skip):
        pass
    body = pd.read_csv(
        text,
        sep=separator,
        header=None,
        names=range(width),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    body.index += skip + 1
    return body


def _widths(source: Source, settings: DataSettings, separator: str, skip: int) -> Indices:
    rows = csv.reader(_open(source, settings), delimiter=separator, skipinitialspace=True)
    return np.fromiter(map(len, islice(rows, skip, None)), np.int64)


def _check_widths(source: Source, ragged: Flags, widths: Indices, first_line: int, needed: int) -> None:
    if ragged.any():
        row = int(ragged.argmax())
        fix = "Put quotes round cells that hold the separator" if widths[row] > needed else "Complete the row"
        raise LineError(
            f"{source.place}, line {first_line + row}: {widths[row]} fields, where the table has {needed} "
            f"columns. {fix}, or remove it",
            first_line + row,
        )


def _is_blank(column: "pd.Series[str]") -> Flags:
    codes, texts = pd.factorize(column)
    return np.array([not text.strip() for text in texts.tolist()], bool)[codes]


def _empty_rows(body: pd.DataFrame, anchor: int) -> Flags:
    empty = _is_blank(body[anchor])
    for column in body.columns:
        if empty.any():
            empty[empty] = _is_blank(body[column][empty])
    return empty


def _asides(body: pd.DataFrame, heading: Heading, header: Sequence[str] | None, empty: Flags) -> Flags:
    """Rows that are plainly not data. Any other odd row stays, to be refused by its line."""
    codes, texts = pd.factorize(body[heading.anchor])
    odd = np.array([not _DIGIT.search(text) for text in texts.tolist()], bool)[codes] & ~empty
    asides = np.zeros(len(body), bool)
    for index, row in zip(np.flatnonzero(odd), body[odd].to_numpy(), strict=True):
        repeated = header is not None and [as_id(cell) for cell in row[: len(header)]] == list(header)
        asides[index] = repeated or any(vocabulary.role(cell) == "total" for cell in row[:4])
    for index in np.flatnonzero(~empty & ~asides)[:-11:-1]:
        said = [cell for cell in body.iloc[index] if cell.strip()]
        remark = len(said) == 1 < body.shape[1] and cells.kind(said[0]) == "text" and not said[0][0].isdigit()
        if not remark and (heading.dated or vocabulary.role(said[0]) != "total"):
            break
        asides[index] = True
    return asides
