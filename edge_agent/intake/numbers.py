"""Reads cells as numbers, settling from the cells themselves which mark is the decimal one."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from edge_agent.intake import cells
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.table import Table
from fleet_core.arrays import Doubles
from fleet_core.errors import InputError

MAX_MAGNITUDE = 1e19  # holds a time in nanoseconds; its square still fits a float32

_SPELLINGS = {
    "point": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([,' ]\d{3})+)(\.\d*)?(e[+-]?\d+)?"),
    "comma": re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?(e[+-]?\d+)?"),
}
_TO_PLAIN = {"point": str.maketrans("", "", ",' "), "comma": str.maketrans(",", ".", ".' ")}


def read_numbers(table: Table, columns: Sequence[int], settings: DataSettings) -> Doubles:
    """(rows, columns), NaN for blanks and `data.missing`. Each distinct text is parsed once."""
    if len(columns) == 1:
        codes, texts = table.texts(columns[0])
    else:
        codes, distinct = pd.factorize(table.body[list(columns)].to_numpy().ravel("F"))
        texts = distinct.tolist()

    def refuse(index: int, problem: str) -> InputError:
        column = columns[int(np.argmax(codes == index)) // len(table.body)]
        return table.refuse(column, texts[index], problem)

    values = np.array(pd.to_numeric(np.array(texts, object), errors="coerce"), np.float64)
    codes_for_missing = {_plain(code) for code in settings.missing}
    unsure = ~np.isfinite(values)
    if (
        settings.decimal == "comma"
        or not table.comma_is_taken
        or any("," in texts[i] for i in unsure.nonzero()[0])
    ):
        unsure |= np.array(["." in text for text in texts], bool)
    spelled = {int(index): _plain(texts[index]) for index in np.flatnonzero(unsure)}
    values[unsure] = np.nan
    spelled = {
        i: text for i, text in spelled.items() if text not in cells.BLANKS and text not in codes_for_missing
    }

    fits = {mark: {i for i, text in spelled.items() if _fits(text, mark)} for mark in _SPELLINGS}
    mark = settings.decimal or ("comma" if len(fits["comma"]) > len(fits["point"]) else "point")
    if misfits := spelled.keys() - fits[mark]:
        index = min(misfits)
        if any(index in fitting for fitting in fits.values()):
            raise refuse(index, f"is not written with a decimal {mark}. Mend the cell, or set data.decimal")
        raise refuse(
            index,
            "is not a number. Mend the cell or, if it stands for no reading, add it to data.missing"
            + ("" if table.header else ". If this row names the sensors, set data.header=true"),
        )
    if not settings.decimal and fits["point"] == fits["comma"]:
        for index, text in spelled.items():
            if "." in text or "," in text:
                raise refuse(
                    index, "may hold a decimal mark or a thousands mark. Set data.decimal to point or comma"
                )
    for index, text in spelled.items():
        values[index] = float(text.translate(_TO_PLAIN[mark]))
    values = drop_missing(values, settings)
    if (huge := np.abs(values) > MAX_MAGNITUDE).any():
        raise refuse(int(huge.argmax()), "is too large for a reading. Mend it, or add it to data.missing")
    return values[codes].reshape(len(columns), -1).T


def drop_missing(values: Doubles, settings: DataSettings) -> Doubles:
    """NaN for the numbers among `data.missing`, however they are spelled."""
    for code in settings.missing:
        if _fits(code.lower(), "point"):
            values = np.where(values == float(code.translate(_TO_PLAIN["point"])), np.nan, values)
    return values


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    return text.lower().strip().removesuffix("%").strip()


def _fits(text: str, mark: str) -> bool:
    return bool(_SPELLINGS[mark].fullmatch(text) and re.match(r"[+-]?[.,]?\d", text))
