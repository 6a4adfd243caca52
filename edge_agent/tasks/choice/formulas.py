"""Evaluates formulas over a table's columns, such as `TRAIN_CO * (GA == 0)`. Nothing in them is run as Python.

A blank cell is NaN, and stays so through comparisons. `and` and `or` ignore it where the other side settles the matter.
"""

import ast
import functools
import keyword
import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edge_agent.intake import cells
from edge_agent.intake.numbers import read_numbers
from edge_agent.intake.settings import DataSettings
from edge_agent.intake.table import Table
from fleet_core.arrays import Doubles, Flags
from fleet_core.errors import InputError

MOST_CHARACTERS = 400

# Spreadsheets save TRUE and FALSE in their own language.
_TRUE = ("true", "yes", "y", "t", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "no", "n", "f", "falsch", "faux", "falso", "onwaar")
_TRUTHS = dict.fromkeys(_TRUE, 1.0) | dict.fromkeys(_FALSE, 0.0)
_CURRENCY = re.compile(r"[A-Z]{0,2}[$£¥\u20a0-\u20c0]")
_NO_ANSWER = (-99999, -9999, -999, -99, -9, -1, 999, 9999, 99999, 999999)  # as surveys code it
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_FUNCTIONS: dict[tuple[str, int], Callable[..., Any]] = {
    ("log", 1): np.log,
    ("exp", 1): np.exp,
    ("sqrt", 1): np.sqrt,
    ("abs", 1): np.abs,
    ("min", 2): np.minimum,
    ("max", 2): np.maximum,
}


def label_key(text: str) -> str:
    """Equal for spellings of one category: Car and car, or 1, 01, 1.00 and true."""
    text = cells.tidy(unicodedata.normalize("NFKC", text)).casefold()
    if text in _TRUTHS and len(text) > 1:
        return str(int(_TRUTHS[text]))
    whole = re.fullmatch(r"\+?0*(\d+)([.,]0{1,2}|\.0+)?", text)
    return whole[1] if whole else "" if text in cells.BLANKS and text != "none" else text


class Columns:
    """One table's columns, each parsed at most once."""

    def __init__(self, table: Table, settings: DataSettings) -> None:
        self.table, self._settings = table, settings
        self._numbers: dict[int, Doubles] = {}

    def has(self, text: str) -> bool:
        """Whether this names a column. Names match loosely, so `a - b` must not pass for a column `a_b`."""
        loose = not re.search(r"[-+*/=<>`]|\w\(|^[\d.]+$", text) and self.table.matches(text)
        return (text in self.table.names and not text.isdigit()) or bool(loose)

    def labels(self, name: str, setting: str) -> np.ndarray[Any, Any]:
        """Each row's cell, as `label_key` spells it."""
        codes, texts = self.table.texts(self.table.find(name, setting))
        missing = {label_key(code) for code in self._settings.missing}
        return np.array(["" if key in missing else key for key in map(label_key, texts)], object)[codes]

    def evaluate(self, formula: str, setting: str, rows: Flags | None = None) -> Doubles:
        """A number for each row. On `rows`, a cell is refused that looks like a survey's code for no answer."""
        if self.has(formula):
            return self._column(self.table.find(formula, setting), rows)
        quoted: list[str] = []

        def stand_in(match: re.Match[str]) -> str:
            if match[0][0] in "'\"":
                return match[0]
            quoted.append(match[0].strip("`"))
            return f"_{len(quoted) - 1}_"

        def name_of(node: ast.Name) -> str:
            return {f"_{number}_": name for number, name in enumerate(quoted)}.get(node.id, node.id)

        try:
            if len(formula) > MOST_CHARACTERS:
                raise SyntaxError
            tree = ast.parse(self._odd_names.sub(stand_in, formula).strip(), mode="eval")
            with np.errstate(all="ignore"):
                return np.full(
                    len(self.table.body), self._value(tree.body, name_of, setting, rows), np.float64
                )
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            raise InputError(
                f"{self.table.place}: {setting} is {formula[:80]!r}, which is neither a column nor a formula. Use "
                f"+ - * / ** == != < > in, and, or, not, log, min and max, within {MOST_CHARACTERS} characters. "
                "Check the columns' names, and put `backticks` round any that is more than one word"
            ) from None

    def refuse(self, rows: Flags, problem: str) -> InputError:
        """An error that points at the first of these rows."""
        more = f" (and {rows.sum() - 1:,} more)" if rows.sum() > 1 else ""
        return InputError(
            f"{self.table.place}, line {self.table.body.index[int(rows.argmax())]}{more}: {problem}"
        )

    @functools.cached_property
    def _odd_names(self) -> re.Pattern[str]:
        """Quoted text, and names that would not parse as one word, such as `price.bus` and `class`."""
        odd = [
            name
            for name in self.table.names
            if (keyword.iskeyword(name) or not name.isidentifier())
            and name not in ("and", "or", "not", "in")
            and any(map(str.isalpha, name))
        ]
        bare = [rf"(?<![\w.]){re.escape(name)}(?![\w.])" for name in sorted(odd, key=len, reverse=True)]
        return re.compile("|".join([r"`[^`]*`", *bare, r"'[^']*'", r'"[^"]*"']))

    def _column(self, column: int, rows: Flags | None) -> Doubles:
        if column not in self._numbers:
            codes, texts = self.table.texts(column)
            words = [text.strip().lower() for text in texts]
            if all(word in _TRUTHS or word in cells.BLANKS for word in words):
                self._numbers[column] = np.array([_TRUTHS.get(word, np.nan) for word in words])[codes]
            else:
                table = _without_currency(self.table, column)
                self._numbers[column] = read_numbers(table, [column], self._settings)[:, 0]
        numbers = self._numbers[column]
        if rows is not None and not self._settings.missing and (code := _no_answer_code(numbers[rows])):
            raise self.refuse(
                rows & (numbers == code),
                f"{self.table.names[column]} is {code}, which looks like a code for no answer. If so, set "
                f'data.missing to ["{code}"]. If it is a true value, set data.missing to [""]',
            )
        return numbers

    def _value(
        self, node: ast.expr, name_of: Callable[[ast.Name], str], setting: str, rows: Flags | None
    ) -> Any:
        value = functools.partial(self._value, name_of=name_of, setting=setting, rows=rows)
        match node:
            case ast.Constant(int(number) | float(number)):
                return np.float64(number)
            case ast.Name():
                return self._column(self.table.find(name_of(node), setting), rows)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](value(left), value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return 1 - _truth(value(operand))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(operand))
            case ast.Call(ast.Name(name), arguments, []) if (name, len(arguments)) in _FUNCTIONS:
                return _FUNCTIONS[name, len(arguments)](*map(value, arguments))
            case ast.BoolOp(joint, operands):
                truths = np.array(np.broadcast_arrays(*(_truth(value(one)) for one in operands)))
                settling = float(isinstance(joint, ast.Or))
                return np.where((truths == settling).any(0), settling, truths.mean(0))
            case ast.Compare(ast.Name() as column, [test], [listed]) if _names_labels(test, listed):
                wanted = ast.literal_eval(listed)
                keys = [label_key(str(one)) for one in ([wanted] if isinstance(wanted, str) else wanted)]
                found = np.isin(self.labels(name_of(column), setting), keys)
                return (found != isinstance(test, ast.NotIn | ast.NotEq)).astype(np.float64)
            case ast.Compare(left, [test], [right]) if type(test) in _OPERATORS:
                one, other = value(left), value(right)
                return np.where(np.isnan(one + other), np.nan, _OPERATORS[type(test)](one, other))
        raise SyntaxError


def _without_currency(table: Table, column: int) -> Table:
    """A spreadsheet saves amounts as it shows them. Several currencies in one column stay, to be refused."""
    codes, texts = table.texts(column)
    if len(set(_CURRENCY.findall(" ".join(texts)))) != 1:
        return table
    body = table.body.copy(deep=False)
    body[column] = np.array([_CURRENCY.sub("", text).strip() for text in texts], object)[codes]
    return replace(table, body=body)


def _no_answer_code(numbers: Doubles) -> int | None:
    """The only negative value among amounts, or a row of nines that is ten times all others."""
    found = np.unique(numbers[~np.isnan(numbers)])
    if len(found) < 2:
        return None
    if found[0] < 0 <= found[1] and found[-1] > 2 and found[0] in _NO_ANSWER:
        return int(found[0])
    return int(found[-1]) if 0 < 10 * found[-2] < found[-1] and found[-1] in _NO_ANSWER else None


def _truth(values: Any) -> Any:
    return np.abs(np.sign(values))


def _names_labels(test: ast.cmpop, listed: ast.expr) -> bool:
    if isinstance(test, ast.In | ast.NotIn):
        return isinstance(listed, ast.Tuple | ast.List)
    is_text = isinstance(listed, ast.Constant) and isinstance(listed.value, str)
    return is_text and isinstance(test, ast.Eq | ast.NotEq)
