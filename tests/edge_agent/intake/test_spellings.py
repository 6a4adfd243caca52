"""One small table, saved and typed in many ways."""

import re
import unicodedata

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fleet_core.errors import InputError

LONG = """time,sensor_id,flow
2024-03-13 13:00,Süd,61.5
2024-03-13 13:00,B,0
2024-03-13 13:15,Süd,1261.5
2024-03-13 13:15,B,7
2024-03-13 13:45,Süd,3
"""
WIDE = """time,Süd,B
2024-03-13 13:00,61.5,0
2024-03-13 13:15,1261.5,7
2024-03-13 13:45,3,
"""
VALUES = [[61.5, 0], [1261.5, 7], [np.nan, np.nan], [3, np.nan]]


def continental(text):
    return text.replace(",", ";").replace(".5", ",5")


def dates(spelling):
    return lambda text: re.sub(r"2024-03-13 13:(\d\d)", spelling, text)


SAME = {
    "clean": str,
    "crlf and byte-order mark": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "old mac": lambda t: t.replace("\n", "\r"),
    "tabs": lambda t: t.replace(",", "\t"),
    "pipes": lambda t: t.replace(",", "|"),
    "decimal comma": continental,
    "thousands points": lambda t: continental(t).replace("1261", "1.261"),
    "thousands spaces": lambda t: continental(t).replace("1261", "1\u202f261"),
    "thousands commas": lambda t: t.replace("1261.5", '"1,261.5"'),
    "quoted": lambda t: re.sub(r"[^,\n]+", r'"\g<0>"', t),
    "padded": lambda t: t.replace(",", " , "),
    "capitals": lambda t: t.replace("time", "TIME").replace("sensor_id", "Sensor ID"),
    "decomposed accents": lambda t: unicodedata.normalize("NFD", t),
    "title": lambda t: "Counts for March,,\nExported,2024-04-01,\nSites,2,\n,,\n" + t,
    "separator line": lambda t: "sep=;\n" + continental(t),
    "units": lambda t: t.replace("\n", "\nlocal,-,veh\n", 1),
    "groups": lambda t: "When,What,\n" + t,
    "empty rows": lambda t: t.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": lambda t: t.replace("\n", ",\n"),
    "total and footnote": lambda t: t + "Total,1326,7\n\nSource: city of 2024\n",
    "header repeated": lambda t: t.replace("2024-03-13 13:45", t.split("\n")[0] + "\n2024-03-13 13:45"),
    "day first": dates(r"13/03/2024 13:\1"),
    "month first": dates(r"3/13/2024 1:\1:00 PM"),
    "dots": dates(r"13.03.24 13:\1"),
    "month name": dates(r"Wed 13 Mar 2024 13:\1"),
    "offset": dates(r"2024-03-13T13:\1:00.000+01:00"),
    "digits": dates(r"2024031313\1"),
    "serial": dates(lambda m: f"{45364 + (13 * 60 + int(m[1])) / 1440:.6f}"),
    "unix": dates(lambda m: str(1710334800 + 60 * int(m[1]))),
    "unix milliseconds": dates(lambda m: str(1710334800000 + 60000 * int(m[1]))),
}


@pytest.mark.parametrize("text", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("change", SAME)
def test_another_spelling_gives_the_same_series(read, text, change):
    series = read(SAME[change](text))
    assert series.sensors == ("Süd", "B")
    assert (str(series.times[0]), series.step_s) == ("2024-03-13T13:00:00", 900)
    np.testing.assert_array_equal(series.values, VALUES)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "the file is empty"),
        ("time,sensor_id,flow\n", "no rows of numbers"),
        (LONG.replace("B,7", "B,seven"), "line 5, column 3 ('flow'): 'seven' is not a number"),
        (LONG.replace("61.5", "#DIV/0!", 1), "line 2, column 3"),
        (LONG.replace("B,7", "B,inf"), "line 5, column 3"),
        (LONG.replace("B,7", "B,1e99"), "too large"),
        (LONG.replace("B,7", "B"), "line 5: 2 fields"),
        (LONG.replace("B,7", "B,7,5"), "line 5: 4 fields"),
        (LONG.replace("B,7", ",7"), "line 5, column 2 ('sensor_id'): '' names no sensor"),
        (LONG.replace("B,7", '"B,7'), "quote"),
        (
            LONG.replace("03-13 13:45", "02-30 13:45"),
            "line 6, column 1 ('time'): '2024-02-30 13:45' is not a",
        ),
        (LONG.replace("2024-03-13 13:00,S", "soon,S"), "line 2, column 1"),
        (WIDE.replace("B", "Süd"), "2 columns are called 'Süd'"),
        (WIDE.replace("2024-03-13", "03/04/2024"), "data.date_order to dmy (day first) or mdy"),
        (WIDE.replace(",", ";").replace("61.5", "").replace(";3;", ";1.234;"), "Set data.decimal"),
        (LONG.encode("cp1252"), "data.encoding"),
        (LONG.replace("ü", "u").encode("utf-16-le"), "data.encoding"),
        ('{"flow": [1, 2]}', "JSON"),
    ],
)
def test_a_fault_is_refused_with_its_file_and_place(refusal, content, said):
    message = refusal(content)
    assert "data.csv" in message
    assert said in message


@pytest.mark.parametrize("extra", [",1", ",1,2,3"])
def test_a_long_row_far_down_is_refused(refusal, extra):
    rows = ["1.5,2.5"] * 500
    rows[400] += extra
    assert "line 401" in refusal("\n".join(rows), step="5min")


def test_settings_settle_what_is_ambiguous(read):
    text = "time;A;B\n03/04/2024 10:00;1.234;9999\n03/04/2024 11:00;closed;5\n".encode("utf-16")
    series = read(text, encoding="utf-16", date_order="mdy", decimal="comma", missing=("9999.0", "Closed"))
    assert str(series.times[0]) == "2024-03-04T10:00:00"
    np.testing.assert_array_equal(series.values, [[1234, np.nan], [np.nan, 5]])


def test_a_time_format_reads_any_spelling(read):
    text = "when,doy,a1\n10h00m,2024/061,4\n10h30m,2024/061,5\n"
    series = read(text, time=("doy", "when"), time_format="%Y/%j %Hh%Mm")
    assert (str(series.times[0]), series.step_s) == ("2024-03-01T10:00:00", 1800)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(
        [LONG, WIDE, "1,2,3\n4.5,5,6\n7,8,9\n", "id,date,hour,q\n1,13.1.2024,1,5\n1,13.1.2024,2,6\n"]
    ),
    st.lists(
        st.tuples(st.integers(0, 170), st.integers(0, 12), st.text(',;"\n\r\0 -.:/09eT²٣', max_size=4)),
        max_size=4,
    ),
)
def test_damage_is_read_or_refused_but_never_crashes(read, text, edits):
    for at, length, new in edits:
        text = text[:at] + new + text[at + length :]
    try:
        series = read(text, step="1h", quantity="flow")
    except InputError:
        return
    assert series.values.shape == (len(series.times), len(series.sensors))
    assert not np.isinf(series.values).any()
