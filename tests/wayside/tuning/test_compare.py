import inspect
import tomllib
from concurrent.futures import Future
from dataclasses import replace

import pytest

from fleet_core.errors import InputError
from model_export.models.traffic import MODELS
from wayside.tuning import table
from wayside.tuning.compare import Comparison
from wayside.tuning.executors import Executor
from wayside.tuning.rows import ROWS, Row
from wayside.tuning.runs import Figures, Scores

OLD, NEW = Row("old", "Old", "traffic-linear"), Row("new", "New", "traffic-mlp", against=("old",))


def scored(text, _with_test):
    """The old model's error is 4, 5 and 6 by seed, and the new one's a tenth less."""
    job, future = tomllib.loads(text), Future()
    error = (4 + job.get("seed", 0)) * (0.9 if job["model"] == NEW.model else 1)
    scores = Scores(
        {"mae": error, "rmse": 2 * error}, [{"mae": step * float(error)} for step in range(1, 13)], 300
    )
    future.set_result("no room" if "devices" in job else Figures(error, 10**6, None, True, 8, 1, scores))
    return future


def complete(comparison, only=()):
    pending = comparison.pending(only)
    return len(pending), comparison.run(pending, Executor(scored, 2), lambda *_: None)


def test_the_interval_is_students():
    assert table.interval([4, 5, 6]) == (5, pytest.approx(4.303 / 3**0.5, abs=1e-3))  # t from printed tables
    assert table.interval([4]) == (4, None)


def test_rows_and_seeds_can_be_added_later(given, tmp_path):
    assert complete(Comparison(given, 2, tmp_path, [OLD])) == (2, {})
    comparison = Comparison(given, 3, tmp_path, [NEW, OLD])
    assert complete(comparison) == (4, {})
    assert complete(comparison) == (0, {})
    text = comparison.publish().replace("\N{PLUS-MINUS SIGN}", "~")
    assert "| Old | `old` | 8 | 3 | 5.000 ~ 2.484 | 10.000 ~ 4.968 |" in text
    assert "| Row | 5 min | 15 min | 30 min | 60 min |" in text
    assert "| `old` | 5.00 ~ 2.48 | 15.00 ~ 7.45 | 30.00 ~ 14.90 | 60.00 ~ 29.81 |" in text
    assert "| `new` | `old` | -10.0% ~ 0.0% | -10.0% ~ 0.0% |" in text


def test_runs_under_other_settings_are_not_mistaken_for_these(given, tmp_path):
    complete(Comparison(given, 1, tmp_path, [OLD]))
    assert Comparison(replace(given, overrides=["rounds=2"]), 1, tmp_path, [OLD]).pending()


def test_a_refused_row_is_named_and_the_others_run(given, tmp_path):
    rows = [replace(NEW, devices=3), Row("odd", "Odd", "traffic-mlp", ("rounds=0",)), OLD]
    comparison = Comparison(given, 2, tmp_path, rows)
    assert sorted(complete(comparison)[1]) == ["new", "odd"]
    assert "`old`" in comparison.publish()
    with pytest.raises(InputError, match="Choose from old"):
        comparison.pending(["olde"])


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_each_row_is_a_job_whose_model_takes_its_options(given, row):
    job = given.load(under=row.settings, flags={"model": row.model})
    assert job.options.keys() <= inspect.signature(MODELS[job.model]).parameters.keys()
    assert set(row.against) <= {other.name for other in ROWS}


def test_only_the_marked_part_of_a_page_is_replaced(tmp_path):
    page = tmp_path / "page.md"
    page.write_bytes(
        b"\xef\xbb\xbfcaf\xe9\r\n<!-- comparison -->\r\nstale\r\n<!-- end of comparison -->\r\nafter"
    )
    table.write_into(page, "fresh\n")
    assert (
        page.read_bytes()
        == b"\xef\xbb\xbfcaf\xe9\r\n<!-- comparison -->\r\nfresh\r\n\r\n<!-- end of comparison -->\r\nafter"
    )
    page.write_text("no marks")
    with pytest.raises(InputError, match="where the tables go"):
        table.write_into(page, "fresh\n")
    assert page.read_text() == "no marks"
