import sqlite3
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_core.errors import InputError
from tests.edge_agent.readings.conftest import Site

DAY = 288
readings = st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 600), st.integers(0, 3)), min_size=1)


@given(st.lists(st.tuples(readings, st.sampled_from(["go on", "flush", "cut"])), max_size=8))
def test_it_agrees_with_a_dictionary_through_any_order_of_readings_and_power_cuts(history):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        cells, counts = {}, [0, 0, 0]
        saved = dict(cells), list(counts)
        for batch, then in history:
            site.push(*batch)
            for sensor, step, value in batch:
                counts[0 if (sensor, step) not in cells else 1 if cells[sensor, step] == value else 2] += 1
                cells[sensor, step] = value
            if then == "flush":
                site.store.keep({"mark": b"1"})
                assert site.store.flush()
                saved = dict(cells), list(counts)
            elif then == "cut":
                site.cut_power()
                cells, counts = dict(saved[0]), list(saved[1])
            found = site.store.counts()
            assert site.held() == cells
            assert [found.stored, found.repeated, found.corrected] == counts


def test_the_oldest_days_go_and_the_file_stops_growing(make_site):
    site, sizes = make_site("readings.keep_days=3"), []
    for day in range(30):
        site.push(*[(name, day * DAY + step, 50) for name in "abcdefgh" for step in range(0, DAY, 2)])
        site.store.close()
        sizes.append((site.folder / "readings.db").stat().st_size)
        site.open("readings.keep_days=3")
    assert {step // DAY for _, step in site.held()} == {27, 28, 29}
    assert max(sizes[10:]) <= max(sizes[:10])
    assert site.push(("a", 5 * DAY, 50)).set_aside == {"too_old": 1}


def test_a_month_switched_off_does_not_cost_the_history(make_site):
    site = make_site("readings.keep_days=3")
    site.push(("a", 0, 1), ("a", DAY, 2))
    site.push(("a", 40 * DAY, 3))
    assert sorted(site.held().values()) == [1, 2, 3]


def test_a_sensor_keeps_its_column_and_a_full_store_reuses_only_an_empty_one(make_site):
    settings = "readings.keep_days=2", "readings.max_sensors=3"
    site = make_site(*settings)
    site.push(("m", 0, 1), ("z", 0, 1))
    site.push(("a", 1, 1), ("z", 1, 1))
    assert site.push(("new", 2, 1), ("a", 2, 1)).set_aside == {"too_many_sensors": 1}
    site.store.flush()
    site.cut_power(*settings)
    assert site.store.series().sensors == ("m", "z", "a")
    site.push(*[(name, day * DAY, 1) for name in "am" for day in (1, 2)])
    assert site.push(("new", 2 * DAY, 7)).stored == 1
    assert site.store.series().sensors == ("m", "new", "a")
    assert [key for key in site.held() if key[0] == "new"] == [("new", 2 * DAY)]


def test_one_sensor_with_a_wrong_clock_is_never_believed(site):
    for step in range(10):
        site.now = site.at(step)
        site.push(("good", step, 50))
        assert site.push(("wrong", step + 10**6, 50)).set_aside == {"ahead_of_clock": 1}
    assert set(site.held()) == {("good", step) for step in range(10)}


@pytest.mark.parametrize("clock", [datetime(1970, 1, 1), datetime(2026, 3, 16, 0, 30)])
def test_a_board_whose_clock_is_behind_loses_no_reading(site, clock):
    site.now = clock
    steps = [*range(5), *range(900, 905)]
    for step in steps:
        site.push(("a", step, 50))
        site.push(("b", step, 50))
    assert set(site.held()) == {(name, step) for name in "ab" for step in steps}
    assert site.store.counts().stored == 20
    assert not any(site.store.counts().set_aside.values())


def test_a_stray_date_in_a_file_of_history_is_set_aside(site):
    receipt = site.push(*[("a", step, 50) for step in range(20)], ("a", 10**6, 50))
    assert (receipt.stored, receipt.set_aside) == (20, {"ahead_of_clock": 1})


def test_when_clocks_go_back_an_hour_the_series_follows(site):
    for step in [*range(24, 36), 24, 25, 26]:
        site.now = site.at(step) + timedelta(seconds=20)
        site.push(("a", step, 60 if site.store.counts().stored == 12 else 50))
    assert site.held() == {("a", step): 60 for step in (24, 25, 26)}


@pytest.mark.parametrize(("quantity", "expected"), [("flow", 15), ("speed", 3)])
def test_finer_readings_add_or_average(make_site, quantity, expected):
    site = make_site("data.step=5min", "readings.every=1min", f"data.quantity={quantity}")
    site.push(*[("a", minute / 5, minute + 1) for minute in range(5)])
    assert site.held() == {("a", 0): expected}


def test_the_first_minute_of_a_count_is_not_taken_for_all_five(make_site):
    site = make_site("data.step=5min", "readings.every=1min", "data.quantity=flow")
    site.push(*[("a", minute / 5, 10) for minute in range(6)])
    assert site.held() == {("a", 0): 50}


def test_on_a_full_disk_readings_stay_in_use_and_are_written_later(site):
    link = site.store._database._link
    link.execute("PRAGMA max_page_count = 4")
    site.push(*[("a", step, 50) for step in range(2000)])
    assert not site.store.flush()
    assert "full" in site.store.disk_problem
    assert len(site.held()) == 2000
    link.execute("PRAGMA max_page_count = 10000")
    assert site.store.flush()
    site.cut_power()
    assert len(site.held()) == site.store.counts().stored == 2000


def test_repeats_and_refusals_cost_no_write(site):
    site.push(("a", 0, 50))
    site.store.flush()
    written = (site.folder / "readings.db-wal").read_bytes()
    site.push(("a", 0, 50), ("a", 1, -4))
    site.store.flush()
    assert (site.folder / "readings.db-wal").read_bytes() == written


def test_another_step_a_newer_format_and_damage_are_refused(site):
    site.push(("a", 0, 50))
    site.store.close()
    with pytest.raises(InputError, match="step in seconds is 900, but that of the stored readings is 300"):
        site.open("data.step=15min")
    link = sqlite3.connect(site.folder / "readings.db")
    link.execute("PRAGMA user_version = 2")
    link.close()
    with pytest.raises(InputError, match="newer release"):
        site.open()
    (site.folder / "other").mkdir()
    (site.folder / "other/readings.db").write_bytes(b"not a database" * 500)
    with pytest.raises(InputError, match=r"damaged.*Move it away"):
        Site(site.folder / "other")
