"""The comparison's tables: means over seeds with Student's 95% intervals, as Markdown for the docs."""

import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from scipy.special import stdtrit

from fleet_core.errors import InputError
from fleet_core.storage import write_durably
from wayside.tuning.rows import Row
from wayside.tuning.runs import Figures

Results = dict[Row, dict[int, Figures]]
"""Each row's finished runs, by seed."""

HORIZONS = (1, 3, 6, 12)  # in steps
METRICS = {"mae": "MAE", "rmse": "RMSE", "f1": "F1"}
OPENING, CLOSING = b"<!-- comparison -->", b"<!-- end of comparison -->"
DASH = "\N{EN DASH}"


def interval(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and half the width of its 95% interval. One value has none."""
    mean, count = statistics.fmean(values), len(values)
    if count < 2:
        return mean, None
    return mean, float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(count)


def markdown(results: Results) -> str:
    if not results:
        return "No run has finished yet.\n"
    tables = [
        (
            "Test errors over all 12 horizons. After \N{PLUS-MINUS SIGN} is the 95% interval over seeds.",
            _pooled(results),
        ),
        ("MAE / RMSE / F1 by horizon.", _by_horizon(results)),
        ("Changes from one row to another, paired by seed.", _changes(results)),
    ]
    return "\n".join(f"{caption}\n\n{_lines(rows)}" for caption, rows in tables if len(rows) > 1)


def as_json(results: Results) -> bytes:
    rows = [
        {
            "row": row,
            "seeds": runs,
            "test": {name: interval(values) for name in METRICS if (values := _scores(runs.values(), name))},
            "by_horizon": {
                step: {
                    name: interval(values)
                    for name in METRICS
                    if (values := _scores(runs.values(), name, step))
                }
                for step in HORIZONS
            },
        }
        for row, runs in results.items()
    ]
    return msgspec.json.format(msgspec.json.encode({"format": 1, "rows": rows})) + b"\n"


def around_table(page: Path) -> tuple[bytes, bytes]:
    """A page of the docs up to its opening mark, and from its closing mark."""
    if not page.is_file():
        raise InputError(f"{page}: no such file. Give --docs a Markdown page")
    try:
        head, opening, rest = page.read_bytes().partition(OPENING)
    except OSError as error:
        raise InputError(f"{page}: {error.strerror}. Give --docs a page that you may change") from None
    _, closing, tail = rest.partition(CLOSING)
    if not closing:
        raise InputError(
            f"{page}: put the lines {OPENING.decode()} and {CLOSING.decode()} where the tables go"
        )
    return head + opening, closing + tail


def write_into(page: Path, tables: str) -> None:
    head, tail = around_table(page)
    body = f"\n{tables}\n".replace("\n", "\r\n" if b"\r\n" in head + tail else "\n")
    try:
        write_durably(page.resolve(), head + body.encode() + tail, page.stat().st_mode & 0o777)
    except OSError as error:
        raise InputError(f"{page}: {error.strerror}. Give --docs a page that you may change") from None


def _scores(runs: Iterable[Figures], metric: str, step: int | None = None) -> list[float]:
    tables = [one.test.by_horizon[step - 1] if step else one.test.pooled for one in runs if one.test]
    return [metrics[metric] for metrics in tables if metric in metrics]


def _cell(values: Sequence[float], form: str) -> str:
    if not values:
        return DASH
    mean, half = interval(values)
    return f"{mean:{form}}" + ("" if half is None else f" \N{PLUS-MINUS SIGN} {half:{form.lstrip('+')}}")


def _pooled(results: Results) -> list[list[str]]:
    rows = [["Model", "Row", "Devices", "Seeds", *METRICS.values(), "MB sent"]]
    for row, runs in results.items():
        first = next(iter(runs.values()))
        sent = f"{statistics.fmean(one.bytes for one in runs.values()) / 1e6:,.1f}"
        scores = [_cell(_scores(runs.values(), name), ".3f") for name in METRICS]
        alone = not any(one.federated for one in runs.values())
        rows.append(
            [row.label, f"`{row.name}`", str(first.devices), str(len(runs)), *scores, DASH if alone else sent]
        )
    return rows


def _by_horizon(results: Results) -> list[list[str]]:
    step_s = next(one.test.step_seconds for runs in results.values() for one in runs.values() if one.test)
    rows = [["Row", *(f"{step * step_s / 60:g} min" for step in HORIZONS)]]
    for row, runs in results.items():
        cells = [
            " / ".join(
                _cell(values, ".3f" if name == "f1" else ".2f")
                for name in METRICS
                if (values := _scores(runs.values(), name, step))
            )
            for step in HORIZONS
        ]
        rows.append([f"`{row.name}`", *cells])
    return rows


def _changes(results: Results) -> list[list[str]]:
    by_name = {row.name: runs for row, runs in results.items()}
    rows = [["Row", "Against", *METRICS.values()]]
    for row, runs in results.items():
        for other in row.against:
            if pairs := [
                (runs[seed], theirs) for seed, theirs in by_name.get(other, {}).items() if seed in runs
            ]:
                both = ([_scores(pair, name) for pair in pairs] for name in METRICS)
                shares = (
                    [two[0] / two[1] - 1 for two in scores if len(two) == 2 and two[1]] for scores in both
                )
                rows.append([f"`{row.name}`", f"`{other}`", *(_cell(values, "+.1%") for values in shares)])
    return rows


def _lines(rows: list[list[str]]) -> str:
    escaped = [[cell.replace("|", "\\|").replace("<", "&lt;") for cell in row] for row in rows]
    lines = [f"| {' | '.join(row)} |\n" for row in escaped]
    return "".join([lines[0], "|" + "---|" * len(rows[0]) + "\n", *lines[1:]])
