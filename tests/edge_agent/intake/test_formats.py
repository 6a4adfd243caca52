"""Containers, binary formats, the authorities' own layouts, and hostile files."""

import bz2
import gzip
import io
import lzma
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from datetime import datetime, time

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest

CSV = b"time,a,b\n2024-01-02 10:00,1.234,2\n2024-01-02 10:05,3,\n"
VALUES = np.array([[1.234, 2], [3, np.nan]], np.float32)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def hdf5(values, **replaced):
    def write(buffer):
        with h5py.File(buffer, "w") as file:
            ids, ticks = np.array([b"773869", b"767541"]), (1330560000 + 300 * np.arange(len(values))) * 10**9
            members = {"axis0": ids, "block0_items": ids, "axis1": ticks, "block0_values": values}
            for name, data in (members | replaced).items():
                file[f"df/{name}"] = data
            file["df/axis1"].attrs["freq"] = np.bytes_(b"cno_such_module\nMinute\n.")  # a pickle

    return saved(write)


FRAME = pd.DataFrame(VALUES, pd.date_range("2024-01-02 10:00", periods=2, freq="5min"), ["a", "b"])
SHEET = [
    ["Counts"],
    [],
    ["Date", "Time", "a", "b"],
    [datetime(2024, 1, 2), time(10), 1.234, 2],
    [datetime(2024, 1, 2), time(10, 5), 3],
]
FILES = {
    "gzip": gzip.compress(CSV),
    "xz": lzma.compress(CSV),
    "bzip2": bz2.compress(CSV),
    "zip": zipped({"__MACOSX/._a.csv": b"\0", "export/a.csv": CSV}),
    "xlsx": workbook(About=[["Made by the city"]], Counts=SHEET),
    "parquet": saved(FRAME.to_parquet),
    "parquet, long": saved(
        FRAME.rename_axis("t").reset_index().melt("t", var_name="site").iloc[[0, 2, 1]].to_parquet
    ),
}


@pytest.mark.parametrize("form", FILES)
def test_the_format_is_told_by_content(read, form):
    series = read(FILES[form])
    assert (series.sensors, str(series.times[0]), series.step_s) == (("a", "b"), "2024-01-02T10:00:00", 300)
    np.testing.assert_array_equal(series.values, VALUES)


@pytest.mark.parametrize("form", [*FILES, "hdf5"])
def test_a_file_cut_short_is_refused(refusal, form):
    data = FILES.get(form) or hdf5(VALUES)
    assert "damaged or cut short" in refusal(data[: len(data) // 2])


def test_several_sheets_of_data_need_choosing(read, refusal):
    book = workbook(North=SHEET, South=SHEET[:-1])
    assert "data.sheet to one of 'North', 'South'" in refusal(book)
    assert len(read(book, sheet="north").times) == 2


def test_pems_arrays_hold_flow_occupancy_and_speed(read):
    data = np.arange(24.0).reshape(4, 2, 3)
    data[0, 0, 2] = 0
    file = saved(lambda buffer: np.savez_compressed(buffer, data=data))
    np.testing.assert_array_equal(read(file, step="5min").values, data[..., 0])
    np.testing.assert_array_equal(read(file, step="5min", value="speed").values[:2], [[np.nan, 5], [8, 11]])


def test_metr_la_frames_mark_gaps_with_zero(read):
    series = read(hdf5(np.array([[60, 0], [55, 40.0]])))
    assert (series.sensors, str(series.times[1])) == (("773869", "767541"), "2012-03-01T00:05:00")
    np.testing.assert_array_equal(series.values, [[60, np.nan], [55, 40]])


def test_an_hdf5_link_to_another_file_is_not_followed(refusal, save):
    link = h5py.ExternalLink(str(save(hdf5(VALUES), "other.h5")), "df/block0_values")
    assert "not a table of numbers" in refusal(hdf5(VALUES, block0_values=link))


def test_nothing_is_unpickled(refusal):
    assert "pickle" in refusal(pickle.dumps([1]))
    assert "pickled" in refusal(saved(lambda buffer: np.savez(buffer, data=np.array([{}]))))


def test_station_5min_is_month_first_and_has_no_header(read, refusal):
    text = "".join(
        f"01/02/2024 00:{minute:02}:00,{station},7,5,N,{lane},.43,30,100,{minute + 100},"
        f".0213,{speed},10,33,.02,70,1,,,,,0\n"
        for minute in (0, 5)
        for station, lane, speed in ((715898, "ML", "68.5"), (715900, "OR", ""))
    )
    assert "data.value" in refusal(text)
    flow, speed = read(text, value="flow"), read(text, value="speed")
    assert (flow.sensors, str(flow.times[0])) == (("715898", "715900"), "2024-01-02T00:00:00")
    assert flow.values.tolist() == [[100, 100], [105, 105]]
    np.testing.assert_array_equal(speed.values[0], [68.5, np.nan])


def datex(minute):
    speeds = (
        "<speed>40</speed>",
        "<speed>60</speed>",
        "<speed>-1</speed>",
        "<dataError>true</dataError><speed>0</speed>",
    )
    values = "".join(
        f"<measuredValue><averageVehicleSpeed>{s}</averageVehicleSpeed></measuredValue>" for s in speeds
    )
    return (
        '<d2LogicalModel xmlns="http://datex2.eu/schema/2/2_0">'
        '<siteMeasurements><measurementSiteReference id="S"/>'
        f"<measurementTimeDefault>2017-03-02T14:{minute}:00Z</measurementTimeDefault>{values}"
        "</siteMeasurements></d2LogicalModel>"
    )


def test_datex_publications_join_into_a_series(read, save):
    series = read(
        *(save(datex(minute), f"{minute}.xml") for minute in (40, 45, 50)), timezone="Europe/Amsterdam"
    )
    assert (series.values.tolist(), series.step_s) == ([[50]] * 3, 300)
    assert str(series.times[0]) == "2017-03-02T15:40:00"


LAUGHS = (
    "<!DOCTYPE x [<!ENTITY a0 'ha'>"
    + "".join(f"<!ENTITY a{n + 1} '{f'&a{n};' * 10}'>" for n in range(9))
    + "]><x>&a9;</x>"
)


def with_sheet(xml):
    book = zipfile.ZipFile(io.BytesIO(workbook()))
    return zipped({name: book.read(name) for name in book.namelist()} | {"xl/worksheets/sheet1.xml": xml})


def far_corner():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD20000"] = 1
    return saved(book.save)


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: gzip.compress(b"1,2\n" * (1 << 20)) * 1000, "compression bomb"),
        (lambda: lzma.compress(b"1,2\n" * (1 << 20), preset=0) * 1000, "compression bomb"),
        (lambda: bz2.compress(b"\0" * (1 << 22)) * 1000, "compression bomb"),
        (lambda: zipped({"a.csv": b"1,2\n" * (1 << 22)}), "compression bomb"),
        (lambda: with_sheet(b" " * (1 << 24)), "compression bomb"),
        (lambda: LAUGHS, "entities"),
        (lambda: with_sheet(LAUGHS), "damaged"),
        (far_corner, "past the limit"),
        (lambda: "<a>" * 1000, "too deep"),
        (lambda: "1," * 100 + "\n" * 1_000_000, "far shorter"),
        (lambda: "1," * 1_000_000, "over 1 MiB"),
    ],
)
def test_bombs_are_refused_in_little_memory(refusal, save, make, said):
    path = save(make())
    tracemalloc.start()
    try:
        assert said in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def test_a_device_reads_csv_without_the_heavy_readers(save):
    script = """
import sys
from pathlib import Path
sys.modules.update(dict.fromkeys(["pyarrow", "h5py", "openpyxl", "defusedxml", "matplotlib", "scipy"]))
from edge_agent.intake.reader import DataSettings, InputError, read_series
print(read_series([Path(sys.argv[1])], DataSettings()).sensors)
try:
    read_series([Path(sys.argv[2])], DataSettings())
except InputError as error:
    print(error)
"""
    command = [sys.executable, "-c", script, save(CSV), save(FILES["xlsx"], "b.xlsx")]
    sensors, message = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert sensors == "('a', 'b')"
    assert "pip install '.[data]'" in message
