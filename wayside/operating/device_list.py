"""Reads a CSV of devices to enrol: name, and optionally tags, district, lat and lon."""

import csv
import io
import re
from pathlib import Path

from coordinator.api.requests import Newcomer
from fleet_core.errors import InputError

MAX_BYTES = 2 << 20
COLUMNS = ("name", "tags", "district", "lat", "lon")
SPELLINGS = {"device": "name", "tag": "tags", "latitude": "lat", "longitude": "lon", "lng": "lon"}


def read_device_list(path: Path) -> list[Newcomer]:
    text = _read(path)
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    devices: list[Newcomer] = []
    lines: dict[str, int] = {}
    try:
        header = _header(next(reader, []))
        for cells in reader:
            if not any(cell.strip() for cell in cells):
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError(
                    f"{len(cells)} cells under {len(header)} headings. Put a list of tags in quotes"
                )
            device = _device(dict(zip(header, map(str.strip, cells), strict=False)))
            if device.name in lines:
                raise ValueError(
                    f"{device.name} is also on line {lines[device.name]}. Give each device its own name"
                )
            lines[device.name] = reader.line_num
            devices.append(device)
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {max(reader.line_num, 1)}: {error}") from None
    if not devices:
        raise InputError(f"{path}: no devices. Give one on each line under the heading")
    return devices


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"{path}: over 2 MiB. Enrol the devices in several lists")
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as CSV in UTF-8") from None


def _header(cells: list[str]) -> list[str]:
    header = [SPELLINGS.get(word, word) for word in (cell.strip().lower() for cell in cells)]
    if (
        "name" not in header
        or not set(header) <= {*COLUMNS, ""}
        or any(header.count(one) > 1 for one in COLUMNS)
    ):
        raise ValueError(f"the heading must have name, and may have {', '.join(COLUMNS[1:])}, each once")
    return header


def _device(row: dict[str, str]) -> Newcomer:
    tags = (tag.strip() for tag in re.split(r"[,;|]", row.get("tags", "")))
    return Newcomer(
        name=row.get("name", ""),
        tags=tuple(dict.fromkeys(filter(None, tags))),
        district=row.get("district") or None,
        lat=_degrees(row, "lat"),
        lon=_degrees(row, "lon"),
    )


def _degrees(row: dict[str, str], column: str) -> float | None:
    try:
        return float(row[column].replace(",", ".")) if row.get(column) else None
    except ValueError:
        raise ValueError(
            f"{column} {row[column][:40]!r} is not a number. Give degrees, as in 52.37"
        ) from None
