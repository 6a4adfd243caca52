"""The dashboard on large fleets. With `-m slow -s` it prints the figures in docs/dashboard.md."""

import statistics
import time

import pytest
from playwright.sync_api import expect

from coordinator.dashboard import snapshot
from coordinator.rounds.events import GroupSkill, TrialClosed
from coordinator.store import history
from fleet_core.protocol import messages as m
from tests.coordinator.dashboard_rig import DISTRICTS, Site, chromium, sign_in

REPEATS = 7
TRIALS = 100
LOADED = "(({duration, encodedBodySize}) => [duration, encodedBodySize])(performance.getEntriesByType('navigation')[0])"


def start_job(site, names):
    job = site.submit("city", continuous=True)
    groups = tuple(
        GroupSkill(DISTRICTS[n % len(DISTRICTS)], 4, n / len(names)) for n in range(len(names) // 4)
    )

    def fill():
        fleet, store = site.service.jobs.fleet, site.service.store
        for name in sorted(fleet.online):
            fleet.receive(name, m.Accept(job, True, 0, 0, 3), 0)
        with store.transaction():
            for number in range(1, TRIALS + 1):
                verdict = TrialClosed(job, number, number, True, 0.0, tuple(g.skill for g in groups), groups)
                history.add_trial(store, verdict, time.time())

    site.do(fill)


@pytest.mark.slow
@pytest.mark.parametrize("count", [200, 10_000])
def test_a_page_stays_small_and_quick_and_every_device_can_be_found(tmp_path, monkeypatch, count):
    monkeypatch.setattr(snapshot, "FRESH_S", 0)  # every page pays for a new copy of the fleet
    monkeypatch.setattr(snapshot, "REST_FACTOR", 0)
    with Site(tmp_path) as site, chromium() as browser:
        names = site.crowd(count)
        start_job(site, names)
        page = browser.new_context(ignore_https_errors=True).new_page()
        sign_in(page, site.url, site.token)
        for path in ("", f"?q={names[-1]}", "jobs/1"):
            loads, began = [], site.do(time.thread_time)
            for _ in range(REPEATS):
                page.goto(f"{site.url}/dashboard/{path}")
                loads.append(page.evaluate(LOADED))
            copy_ms = 1000 * (site.do(time.thread_time) - began) / REPEATS
            load_ms, sent = map(statistics.median, zip(*loads, strict=True))
            print(
                f"\n{count} /{path}: loaded in {load_ms:.0f} ms, {sent / 1000:.1f} kB, copy {copy_ms:.0f} ms"
            )
            assert sent < 40_000 and load_ms < 5000
        page.goto(site.url)
        page.get_by_label("Search").fill(names[-1])
        expect(page.locator("#devices tbody th a")).to_have_text([names[-1]])
        page.goto(site.url)
        while (tiles := page.locator(".map a:has(.tile)")).count():
            tile = tiles.nth(tiles.count() // 2)
            held = int(tile.locator(".total").text_content())
            with page.expect_navigation():
                tile.click()
            expect(page.locator("#found")).to_contain_text(f"{held:,} devices found")
        assert page.locator(".map use").count()
