import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.readings.pushed import TooFast, TooMuch

GOOD = '{"sensor": "ok", "time": "2026-03-16T00:05:00", "value": 50}'


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        ('{"sensor": "a", "value": "fast"}', "malformed"),
        ('{"sensor": "a"}', "malformed"),
        ('{"sensor": "a", "value": true}', "malformed"),
        ('{"sensor": "a", "value": 1, "timestamp": "2026-03-16T00:00"}', "malformed"),
        ("7", "malformed"),
        ('{"sensor": "a", "value": NaN}', "bad_value"),
        ('{"sensor": "a", "value": -3}', "bad_value"),
        ('{"sensor": "a", "value": 1e300}', "bad_value"),
        ('{"sensor": "a", "value": 1, "time": "01/02/2026"}', "bad_time"),
        ('{"sensor": "a", "value": 1, "time": 12}', "bad_time"),
        ('{"sensor": "a", "value": 1, "time": 1e300}', "bad_time"),
        ('{"sensor": " ", "value": 1}', "bad_name"),
        ('{"sensor": "a\\u001b[2J", "value": 1}', "bad_name"),
    ],
)
@pytest.mark.parametrize("layout", ["[{}, {}]", "{}\r\n{}\r\n"])
def test_a_bad_reading_is_counted_and_the_rest_go_in(site, bad, fault, layout):
    receipt = site.inlet.take(layout.format(bad, GOOD).encode())
    assert (receipt.stored, receipt.set_aside, len(receipt.problems)) == (1, {fault: 1}, 1)
    assert site.held() == {("ok", 1): 50}


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-16T01:05:00",
        "2026-03-16 01:07",
        "2026-03-16T00:05:00Z",
        "2026-03-16T01:04:58+01:00",
        1773619500,
        1773619500000,
        "1773619500",
    ],
)
def test_times_are_put_on_the_local_clock(make_site, time):
    site = make_site("data.timezone=Europe/Berlin")
    site.inlet.take(json.dumps({"sensor": 7, "time": time, "value": "61.5", "lane": 2}).encode())
    assert site.held() == {("7", 13): 61.5}


def test_stamps_may_mark_the_ends_of_steps(make_site):
    site = make_site("data.stamps=end")
    site.push(("a", 1, 50))
    assert site.held() == {("a", 0): 50}


def test_a_reading_without_a_time_is_of_now_unless_it_was_held_up(site):
    site.now = site.at(4.5)
    site.inlet.take(b'{"sensor": "a", "value": 1}')
    late = site.inlet.take(b'{"sensor": "b", "value": 1}', delayed=True)
    assert site.held() == {("a", 4): 1}
    assert late.set_aside == {"bad_time": 1}


def test_null_and_missing_codes_are_no_readings_but_zero_is_one(make_site):
    site = make_site("data.missing=255")
    assert not site.push(("a", 0, None), ("a", 1, 255), ("a", 2, 0)).set_aside
    assert site.held() == {("a", 2): 0}


def test_size_and_rate_have_limits(make_site):
    site = make_site("readings.max_per_s=1")
    with pytest.raises(TooMuch, match="1 MiB"):
        site.inlet.take(b" " * (1 << 20) + b"[]")
    with pytest.raises(TooMuch, match="10,000"):
        site.inlet.take(b"[" + b"0," * 10_000 + b"0]")
    site.push(*[("a", step, 50) for step in range(300)])
    with pytest.raises(TooFast, match=r"readings\.max_per_s"):
        site.push(("b", 0, 50))
    assert site.store.counts().set_aside == {"past_limit": 3}
    assert len(site.held()) == 300


def test_no_body_raises(site):
    anything = st.none() | st.floats() | st.integers() | st.text() | st.datetimes().map(str)
    records = st.fixed_dictionaries({"sensor": anything, "time": anything, "value": anything})

    @given(st.binary() | st.lists(records).map(lambda rows: json.dumps(rows).encode()))
    def check(body):
        site.inlet.take(body)
        site.store.series()

    check()
    assert site.inlet.take(b"[" * 100_000).set_aside == {"malformed": 1}
