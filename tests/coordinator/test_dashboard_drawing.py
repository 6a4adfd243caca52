"""What the dashboard picks, counts and draws."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from coordinator.api import records as r
from coordinator.dashboard import charts, snapshot, words
from coordinator.dashboard.atlas import COLUMNS, ROWS, draw_map
from coordinator.dashboard.listing import Query, count_reasons, list_devices

BLANK = r.DeviceView(
    **dict.fromkeys(r.DeviceView.__struct_fields__) | {"tags": (), "jobs": (), "state": "idle"}
)


def device(name, **fields):
    return replace(BLANK, name=name, **fields)


def at(*positions):
    return [device(f"d{number:05}", lat=lat, lon=lon) for number, (lat, lon) in enumerate(positions)]


def great_circle_m(one, other):
    (lat1, lon1), (lat2, lon2) = np.radians([one, other])
    half = (
        math.sin((lat2 - lat1) / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * 6_371_000 * math.asin(math.sqrt(half))


@pytest.mark.parametrize(
    ("south_west", "north_east"),
    [((52.30, 4.80), (52.40, 4.81)), ((69.60, 18.50), (69.61, 19.20)), ((-16.90, 179.90), (-16.70, -179.85))],
)
def test_the_scale_bar_measures_true_distance_with_north_up(south_west, north_east):
    devices = at(south_west, north_east)
    drawn = draw_map(devices, devices)
    one, other = sorted(drawn.marks, key=lambda mark: mark.device.name)
    assert 0 < one.x < other.x < 100 and 0 < other.y < one.y < 100
    bars = math.hypot(other.x - one.x, (other.y - one.y) * ROWS / COLUMNS) / drawn.scale_width
    assert bars * drawn.scale_m == pytest.approx(great_circle_m(south_west, north_east), rel=0.005)


def test_the_map_copes_with_no_some_and_shared_positions():
    nowhere = [device("nowhere")]
    assert draw_map(nowhere, nowhere) is None
    for position in ((0.0, 0.0), (90.0, 180.0)):
        devices = at(position, position, position) + nowhere
        drawn = draw_map(devices, devices)
        assert drawn.unplaced == 1
        assert {(round(mark.x), round(mark.y)) for mark in drawn.marks} == {(50, 50)}
        assert len({mark.nudge_px for mark in drawn.marks}) == 3


@pytest.mark.parametrize("lon", [4.9, 180])
def test_a_crowd_becomes_tiles_that_zoom_to_exactly_their_devices(lon):
    spots = np.random.default_rng(0).normal((52.4, lon), 0.05, (1000, 2)).tolist()
    devices = at(*((lat, (lon + 180) % 360 - 180) for lat, lon in spots))
    drawn = draw_map(devices, devices)
    assert len(drawn.marks) + len(drawn.tiles) <= COLUMNS * ROWS
    assert len(drawn.marks) + sum(tile.devices for tile in drawn.tiles) == 1000
    for tile in drawn.tiles:
        assert len(list_devices(devices, Query.parse({"area": tile.area})).found) == tile.devices


def part(job_id, why_not):
    return r.Part(
        job_id=job_id, taking_part=not why_not, why_not=why_not, trust=None, quarantine=None, serving=None
    )


def budget(spent, month_bytes):
    return r.Budget(epsilon_spent=spent, epsilon_budget=10, month_bytes=month_bytes, month_budget_bytes=100)


FLEET = [
    device(
        "a",
        district="Old Town",
        trust=0.9,
        budget=budget(5, 10),
        jobs=(part(1, None), part(2, "not tagged bus")),
    ),
    device("b", state="paused", why_not="too hot: 81 °C", tags=("bus",), budget=budget(math.nan, 70)),
    device("c", state="quarantined", why_not="quarantined: odd sums", trust=0.1, tags=("bus-stop",)),
    device("d", state="paused", why_not="too hot: 77.5 °C", district="Old Town", heard_at=5.0),
]


@pytest.mark.parametrize(
    ("given", "names"),
    [
        ({}, "cbda"),
        ({"q": "HOT town"}, "d"),
        ({"tag": "bus"}, "b"),
        ({"district": "Old Town", "state": "idle"}, "a"),
        ({"why": "too hot: … °C"}, "bd"),
        ({"job": "2", "why": "not tagged bus"}, "a"),
        ({"job": "1", "why": "not tagged bus"}, ""),
        ({"order": "trust"}, "cabd"),
        ({"order": "budget"}, "bacd"),
    ],
)
def test_devices_are_picked_and_sorted(given, names):
    assert "".join(one.name for one in list_devices(FLEET, Query.parse(given)).rows) == names


def test_pages_hold_every_device_once_and_a_page_past_the_end_is_the_last():
    devices = at(*[(0, 0)] * 120)
    assert [one for page in (1, 2, 9) for one in list_devices(devices, Query(page=page)).rows] == devices


def test_reasons_that_differ_only_in_numbers_count_as_one():
    silent = [device("e", why_not="last heard 9 s ago"), device("f", why_not="last heard 3 days ago")]
    counted = count_reasons([*FLEET, *silent, device("g", why_not="waits for 2 more")])
    assert [(reason.words, reason.devices) for reason in counted] == [
        ("last heard … ago", 2),
        ("too hot: … °C", 2),
        ("quarantined: odd sums", 1),
        ("waits for 2 more", 1),
    ]


def trial(round_, skill, promoted):
    return r.TrialView(
        round=round_, at=0, version=round_, promoted=promoted, gain=0, skill=skill, groups=(), spread=None
    )


def test_errors_read_true_against_the_charts_own_axes():
    chart = charts.error_chart(
        [trial(5, -0.3, False), trial(10, None, False), trial(15, 0.25, True)], "last value"
    )

    def read(points):
        rounds, errors = (
            [(at, float(label.rstrip("%"))) for at, label in one] for one in (chart.x_ticks, chart.y_ticks)
        )
        return [
            (round(np.interp(x, *np.transpose(rounds))), round(np.interp(100 - y, *np.transpose(errors))))
            for x, y in points
        ]

    baseline, candidate, refused = chart.series
    assert {error for _, error in read(baseline.line)} == {100}
    assert read(candidate.line) == [(5, 130), (15, 75)]
    assert (read(candidate.dots), read(refused.dots)) == ([(15, 75)], [(5, 130)])


@pytest.mark.parametrize(
    ("size_bytes", "text"),
    [
        (0, "0 B"),
        (1234, "1.23 kB"),
        (999_999, "1 MB"),
        (2**63, "9.22 EB"),
        (-5, "-5 B"),
        (None, words.UNKNOWN),
    ],
)
def test_sizes_have_three_digits(size_bytes, text):
    assert words.size(size_bytes) == text


def test_many_watchers_share_one_copy_of_the_fleet():
    asked = []
    service = SimpleNamespace(
        jobs=SimpleNamespace(rows={}),
        registry=SimpleNamespace(devices={}),
        clock=lambda: 0,
        health=lambda: None,
    )

    async def ask(work):
        asked.append(work)
        await asyncio.sleep(0)
        return work(service)

    async def watch():
        snapshots = snapshot.Snapshots(ask)
        await asyncio.gather(*(snapshots.latest() for _ in range(20)))

    with ThreadPoolExecutor(1) as thread:  # Playwright may hold this thread's event loop
        thread.submit(asyncio.run, watch()).result()
    assert len(asked) == 1
