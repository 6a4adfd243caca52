"""Tells a file's format from its first bytes, and reads those that are tables: text, xlsx and Parquet."""

import csv
import io
import re
import warnings
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

import msgspec
import pandas as pd

from edge_agent.intake import cells
from edge_agent.intake.delimited import read_delimited
from edge_agent.intake.files import Source, check_size, damaged, need, zip_names
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.table import NoReadingsError, Table, check_cells, listing
from fleet_core.errors import InputError

MAX_SHEET_CELLS = 5_000_000
Format = Literal["text", "xlsx", "parquet", "arrays", "hdf5", "xml"]

_INDEX = "__index_level"  # as pandas saves an index without a name
_MAGIC: dict[bytes, Format] = {b"PAR1": "parquet", b"\x93NUMPY": "arrays", b"\x89HDF": "hdf5"}
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx or CSV",
    rb"\x80[\x02-\x05]|\(lp\d": "a Python pickle, which can run code when opened. Save it as CSV or .npz",
    rb"%PDF": "a PDF. Export the table as CSV or xlsx",
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|\x1f\x8b|(?s:.{257})ustar": "an archive of another kind. Unpack it",
    rb"\s*(\{\s*\"|\[\s*[\[{])": "JSON. Export the table as CSV",
    rb"(?i:\s*<(!doctype html|html))": "a web page, perhaps from a failed download. Export the table as CSV",
}
_STATION_5MIN = (
    *("Timestamp", "Station", "District", "Freeway", "Direction", "Lane Type", "Station Length", "Samples"),
    *("% Observed", "Total Flow", "Avg Occupancy", "Avg Speed (mph)"),
)


def format_of(source: Source) -> Format:
    if not source.data:
        raise NoReadingsError(f"{source.place}: the file is empty. Export it again")
    if names := zip_names(source):
        return "xlsx" if "xl/workbook.xml" in names else "arrays"
    opening = source.data[:512].removeprefix(b"\xef\xbb\xbf")
    for pattern, problem in _REFUSED.items():
        if re.match(pattern, opening):
            raise InputError(f"{source.place}: this is {problem}")
    if re.match(rb"\s*<(\?xml|!|[\w:]+(\s+xmlns|>\s*<))", opening):
        return "xml"
    return next((name for magic, name in _MAGIC.items() if opening.startswith(magic)), "text")


def read_table(source: Source, settings: DataSettings) -> Table:
    form = format_of(source)
    if form == "xlsx":
        return _read_workbook(source, settings)
    if form == "parquet":
        return _read_parquet(source)
    if form != "text":
        raise InputError(f"{source.place}: not a table. Give a CSV, xlsx or Parquet file")
    return read_delimited(source, settings)


def name_station_5min(table: Table, settings: DataSettings) -> tuple[Table, DataSettings]:
    """Caltrans' clearinghouse files have no header. The columns after the twelfth are single lanes."""
    if table.header or table.width < 12 or table.kinds[0] != "date":
        return table, settings
    if table.body[4].iloc[0].strip() not in ("N", "S", "E", "W") or table.kinds[5] != "text":
        return table, settings
    table.notes.append("The layout is Caltrans PeMS station_5min.")
    named = replace(table, header=_STATION_5MIN, body=table.body.iloc[:, :12])
    order = settings.date_order or "mdy"
    return named, msgspec.structs.replace(settings, date_order=order, sensor=settings.sensor or ("Station",))


def _read_workbook(source: Source, settings: DataSettings) -> Table:
    """Sheets hold titles and totals as text files do, so they take the same path."""
    need("defusedxml", source)  # with which openpyxl refuses XML entities
    openpyxl = need("openpyxl", source)
    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(source.data), read_only=True, data_only=True)
            wanted = [
                s for s in book.worksheets if s.title.casefold() == (settings.sheet or s.title).casefold()
            ]
            sheets = {sheet.title: _sheet_as_csv(sheet, source.place) for sheet in wanted}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise damaged(source.place, error) from None
    if not sheets:
        raise InputError(
            f"{source.place}: no sheet {settings.sheet!r}. "
            f"Set data.sheet to one of {listing(book.sheetnames)}"
        )
    tables = {}
    for title, data in sheets.items():
        sheet = Source(f"{source.place}, sheet {title!r}", source.stem, data)
        try:
            tables[title] = read_delimited(sheet, msgspec.structs.replace(settings, encoding="utf-8"))
        except NoReadingsError:
            continue
    if not tables:
        raise NoReadingsError(
            f"{source.place}: no sheet has rows of numbers. Check that the export holds data"
        )
    if len(tables) > 1:
        raise InputError(
            f"{source.place}: several sheets hold data. Set data.sheet to one of {listing(list(tables))}"
        )
    return next(iter(tables.values()))


def _sheet_as_csv(sheet: Any, place: str) -> bytes:
    sheet.reset_dimensions()  # the stated ones are often wrong
    rows, width, read = {}, 1, 0
    for line, row in enumerate(sheet.iter_rows(values_only=True)):
        read += len(row)
        if max(read, line) > MAX_SHEET_CELLS:
            raise InputError(
                f"{place}: a sheet is past the limit of {MAX_SHEET_CELLS:,} cells. Save it as CSV"
            )
        if filled := [column for column, value in enumerate(row) if value is not None]:
            rows[line] = [_cell_text(value) for value in row[: filled[-1] + 1]]
            width = max(width, filled[-1] + 1)
            check_cells(place, line + 1, width, MAX_SHEET_CELLS)
    text = io.StringIO()
    lines = (rows.get(line, []) for line in range(max(rows, default=-1) + 1))
    csv.writer(text).writerows(row + [""] * (width - len(row)) for row in lines)
    return text.getvalue().encode()


def _cell_text(value: object) -> str:
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return "" if value is None else " ".join(str(value).split())


def _read_parquet(source: Source) -> Table:
    parquet, arrow = need("pyarrow.parquet", source), need("pyarrow", source)
    try:
        file = parquet.ParquetFile(io.BytesIO(source.data))
        facts = file.metadata
        check_cells(source.place, facts.num_rows, facts.num_columns)
        unpacked = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
        check_size(source.place, max(unpacked, facts.num_rows * facts.num_columns), len(source.data))
        fields = [field for field in file.schema_arrow if not arrow.types.is_nested(field.type)]
        names = [f.name for f in fields if not (f.name.startswith(_INDEX) and arrow.types.is_integer(f.type))]
        typed = parquet.read_table(io.BytesIO(source.data), columns=names, read_dictionary=names)
        columns = {index: _as_text(column.to_pandas()) for index, column in enumerate(typed.columns)}
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise damaged(source.place, error) from None
    if not typed.num_rows or not names:
        raise NoReadingsError(f"{source.place}: no rows in it. Check that the export holds data")
    header = tuple("" if name.startswith(_INDEX) else cells.tidy(name) for name in names)
    return Table(source.place, header, pd.DataFrame(columns, index=pd.RangeIndex(1, typed.num_rows + 1)))


def _as_text(column: "pd.Series[Any]") -> pd.Categorical:
    codes, distinct = pd.factorize(column)
    merged, texts = pd.factorize(pd.Index([*distinct.astype(str), ""], dtype=object))
    return pd.Categorical.from_codes(merged[codes], texts)  # the code -1, for null, picks the ""
