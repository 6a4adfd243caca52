import gzip
import shutil

import msgspec
import pytest

from edge_agent.readings import tail
from edge_agent.readings.cursor import Order
from edge_agent.readings.watcher import Watcher
from tests.edge_agent.readings.conftest import Site

HEADER = "time,sensor,speed\n"


class InProcess(Watcher):
    """Saves the second that each child takes to start."""

    def _deliveries(self, order):
        order = msgspec.msgpack.decode(order, type=Order)
        reader = tail.Tail(order.data, order.meaning)
        for errand in order.errands:
            yield from reader.run(errand)


def value(sensor, step):
    return 40 + step % 37 + (0.5 if sensor == "b" else 0.25)


def lines(first, end, sensors="ab"):
    return "".join(
        f"{Site.at(step)},{one},{value(one, step)}\n" for step in range(first, end) for one in sensors
    )


def cells(first, end, sensors="ab"):
    return {(one, step): value(one, step) for step in range(first, end) for one in sensors}


def watch(site, kind=InProcess):
    return kind(site.store, site.settings.data, site.settings.readings)


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode() if isinstance(text, str) else text)


def tally(site):
    counts = site.store.counts()
    return counts.stored, counts.repeated, counts.corrected, counts.set_aside


@pytest.fixture
def log(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in/log.csv"


@pytest.fixture
def site(make_site, log):
    return make_site(f"data.paths={log}")


def test_a_child_process_reads_the_file(site, log):
    log.write_text(HEADER + lines(0, 30))
    watcher = watch(site, Watcher)
    watcher.look()
    assert site.held() == cells(0, 30)
    assert (site.store.meaning.quantity, watcher.problems) == ("speed", {})
    assert watcher.child_peak_mib > 20


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_file_cut_anywhere_and_a_power_cut_after_each_look_give_every_reading_once(
    site, log, ending, monkeypatch
):
    monkeypatch.setattr(tail, "OVERLAP_BYTES", 300)
    monkeypatch.setattr(tail, "PART_BYTES", 1500)
    text = (HEADER + lines(0, 150)).replace("\n", ending).encode()
    for start in range(0, len(text), 997):
        append(log, text[start : start + 997])
        watch(site).look()
        assert site.held().items() <= cells(0, 150).items()
        site.cut_power(f"data.paths={log}")
    assert site.held() == cells(0, 150)
    assert tally(site) == (300, 0, 0, {})


def test_a_last_line_without_an_ending_is_believed_once_the_file_is_quiet(make_site, log):
    site = make_site(f"data.paths={log}", "readings.settle_s=0")
    log.write_text(HEADER + lines(0, 20) + f"{Site.at(20)},a,6")
    watcher = watch(site)
    watcher.look()
    assert site.held()["a", 20] == 6
    append(log, "1.5\n")
    watcher.look()
    assert site.held()["a", 20] == 61.5


@pytest.mark.parametrize("rotate", [shutil.move, shutil.copy])
def test_lines_written_just_before_a_rotation_are_not_lost(site, log, rotate):
    log.write_text(HEADER + lines(0, 20))
    watcher = watch(site)
    watcher.look()
    append(log, lines(20, 25))
    rotate(log, log.with_name("log.csv.1"))
    log.write_text(HEADER + lines(25, 26))
    watcher.look()
    assert site.held() == cells(0, 26)
    assert tally(site) == (52, 0, 0, {})


def test_a_file_that_is_rewritten_with_a_sliding_window_counts_its_repeats(site, log):
    watcher = watch(site)
    for first in (0, 5):
        log.write_text(HEADER + lines(first, first + 20))
        watcher.look()
    assert site.held() == cells(0, 25)
    assert tally(site) == (50, 30, 0, {})


def test_bad_lines_and_cells_are_counted_once_and_named_by_their_line(site, log, monkeypatch):
    monkeypatch.setattr(tail, "OVERLAP_BYTES", 300)
    log.write_text(HEADER + lines(0, 200))
    watcher = watch(site)
    watcher.look()
    bad = f"{Site.at(200)},c,ERR\n{Site.at(200)},d,ERR\n2026-13-45 00:00:00,a,5\n1,2,3,4,5,6\n"
    for more in (bad + lines(200, 201), lines(201, 203)):
        append(log, more)
        watcher.look()
    assert site.held() == cells(0, 203)
    assert tally(site) == (406, 0, 0, {"bad_value": 2, "malformed": 2})
    assert any("line 402, column 3 ('speed'): 'ERR'" in said for said in site.store.counts().problems)


def test_a_burst_of_garbage_and_the_zeros_of_a_power_cut_do_not_block_the_file(site, log):
    log.write_text(HEADER + lines(0, 20))
    watcher = watch(site)
    watcher.look()
    append(
        log, b"".join(b"%d,x,y,z\n" % n for n in range(60)) + b'\xff\xfe\x81 9\n1,"a\n' + bytes(300) + b"\n"
    )
    append(log, lines(20, 30))
    watcher.look()
    assert site.held() == cells(0, 30)
    assert tally(site) == (60, 0, 0, {"malformed": 63})


def test_an_ambiguous_file_is_named_and_read_after_the_setting_is_given(site, log):
    log.write_text(HEADER + "".join(f"04/05/2026 00:{minute:02},a,50\n" for minute in range(0, 60, 5)))
    watcher = watch(site)
    watcher.look()
    assert not site.held()
    assert "data.date_order" in watcher.problems[str(log)]
    site.cut_power(f"data.paths={log}", "data.date_order=dmy")
    watch(site).look()
    assert str(site.store.series().times[0]) == "2026-05-04T00:00:00"


def test_in_a_folder_a_half_written_or_foreign_file_holds_up_no_other(make_site, log):
    site, folder = make_site(f"data.paths={log.parent}"), log.parent
    packed = gzip.compress((HEADER + lines(20, 40)).encode())
    log.write_text(HEADER + lines(0, 20))
    (folder / "next.csv.gz").write_bytes(packed[:100])
    (folder / "other.csv").write_text("time,sensor,flow\n" + lines(0, 20, "z"))
    watcher = watch(site)
    watcher.look()
    assert site.held() == cells(0, 20)
    assert "cut short" in watcher.problems[str(folder / "next.csv.gz")]
    assert "quantity is flow" in watcher.problems[str(folder / "other.csv")]
    (folder / "next.csv.gz").write_bytes(packed)
    (folder / "other.csv").unlink()
    watcher.look()
    assert (site.held(), watcher.problems) == (cells(0, 40), {})
    assert len(site.store.records("file:")) == 2


def test_a_sensors_daily_files_are_one_sensor_but_numbered_ones_are_not(make_site, log):
    site = make_site(f"data.paths={log.parent}")
    for name, first in (("north_2026-03-16", 0), ("north_2026-03-17", 288), ("det_2001", 0), ("det_2002", 0)):
        rows = "".join(f"{Site.at(step)},50\n" for step in range(first, first + 20))
        log.with_name(f"{name}.csv").write_text("time,speed\n" + rows)
    watch(site).look()
    assert sorted(site.store.series().sensors) == ["det_2001", "det_2002", "north"]


def test_counts_by_the_minute_add_up_across_looks(make_site, log):
    site = make_site(f"data.paths={log}", "data.step=5min")
    log.write_text("time,sensor,flow\n")
    watcher = watch(site)
    for first in range(0, 35, 7):
        append(log, "".join(f"{Site.at(minute / 5)},a,{minute}\n" for minute in range(first, first + 7)))
        watcher.look()
    assert site.held() == {("a", step): 25 * step + 10 for step in range(7)}


def test_a_bare_matrix_grows_from_its_start(make_site, log):
    site = make_site(f"data.paths={log}", "data.start=2026-03-16", "data.step=5min", "data.header=false")
    watcher = watch(site)
    for first in (0, 20):
        append(log, "".join(f"{value('a', step)},{value('b', step)}\n" for step in range(first, first + 20)))
        watcher.look()
    assert site.held() == {("01"["ab".index(one)], step): v for (one, step), v in cells(0, 40).items()}


def test_a_file_that_is_not_there_yet_is_waited_for(site, log):
    watcher = watch(site)
    watcher.look()
    assert "No such file" in watcher.problems[str(log)]
    log.write_text(HEADER + lines(0, 20))
    watcher.look()
    assert (len(site.held()), watcher.problems) == (40, {})
