"""The dashboard in real Chromium, against the real app."""

import math
import re
from urllib.parse import urlencode

import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect

from coordinator.api.requests import Newcomer, Placement
from coordinator.dashboard import snapshot
from coordinator.dashboard.listing import STATES
from coordinator.rounds.events import TrialClosed
from coordinator.store import history
from fleet_core.protocol import messages as m
from tests.coordinator.dashboard_rig import Site, chromium, sign_in
from tests.federation import Points

PHONE_PX, TABLET_PX = 320, 961  # the second is the narrowest at which tables keep their columns
MARKUP = {
    kind: f"\"'></title></option><img src=x id={kind}>{{{{7*7}}}}"
    for kind in ("tag", "area", "board", "why", "job")
}


@pytest.fixture(scope="module")
def tab():
    """With all that it has asked for and complained of."""
    with chromium() as browser:
        page, asked, complaints = browser.new_context(ignore_https_errors=True).new_page(), [], []
        page.context.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda said: "Failed to load" in said.text or complaints.append(said.text))
        page.clock.install()
        yield page, asked, complaints


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "FRESH_S", 0)
    monkeypatch.setattr(snapshot, "REST_FACTOR", 0)
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def page(tab, site):
    """Signed in. Every test fails on a request that leaves the origin, a script's error or a breach of policy."""
    page, asked, complaints = tab
    asked.clear()
    complaints.clear()
    page.set_viewport_size({"width": 1280, "height": 720})
    sign_in(page, site.url, site.token)
    yield page
    page.goto("about:blank")
    assert asked
    assert [url for url in asked if not url.startswith(f"{site.url}/") or site.token in url] == []
    assert complaints == []


def refreshed(page):
    """Waits out the page's own timer, on a quickened clock."""
    with page.expect_request(lambda request: request.resource_type == "fetch"):
        page.clock.fast_forward(3000)


def fits(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_new_fleet_shows_the_next_command_at_each_step(site, page):
    expect(page.locator("main")).to_contain_text("wayside fleet enroll")
    site.enrol(Newcomer(name="first"))
    refreshed(page)
    expect(page.locator("#jobs")).to_contain_text("wayside agent run")
    expect(page.locator("#no-map")).to_contain_text("wayside fleet set first --lat")
    site.hear("first", m.Status(state="idle", profile="pi", why_not={}))
    site.do(site.service.place, "first", Placement(lat=52.4, lon=4.9))
    refreshed(page)
    expect(page.locator("#jobs")).to_contain_text("wayside job submit")
    page.locator("#mark-first .reach").click(force=True)
    expect(page.locator("#why")).to_contain_text("no job is running")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_search_and_filters_narrow_the_table_and_the_map(site, page):
    site.crowd(60)
    page.reload()
    expect(page.locator("#devices tbody tr")).to_have_count(50)
    page.get_by_label("Search").press_sequentially("harbour")
    expect(page.locator("#found")).to_contain_text("10 devices found")
    expect(page.locator(".map use")).to_have_count(10)
    page.get_by_label("Search").fill("")
    page.locator("[name=state]").select_option("offline")
    expect(page.locator("#devices tbody th a")).to_have_text(["rsu-00007", "rsu-00027", "rsu-00047"])
    page.reload()
    expect(page.locator("[name=state]")).to_have_value("offline")
    assert fits(page, TABLET_PX) and fits(page, PHONE_PX)


def test_each_state_has_a_shape_of_its_own(site, page):
    site.invite(Newcomer(name="one"))
    page.reload()
    page.locator("#states svg").evaluate_all("icons => icons.forEach(icon => icon.style.color = 'black')")
    page.locator("#states").evaluate("cards => cards.style.gridTemplateColumns = '200px'")
    shapes = [page.locator(f"#state-{state} svg").screenshot() for state in STATES]
    page.locator("#state-idle use").evaluate("shape => shape.remove()")
    assert len({*shapes, page.locator("#state-idle svg").screenshot()}) == len(STATES) + 1


def test_a_refresh_keeps_scroll_focus_selection_and_typing(site, page):
    site.crowd(40)
    page.reload()
    page.get_by_label("Search").fill("roadside")
    expect(page.locator("#found")).to_contain_text("40 devices found")
    link = page.locator("#device-rsu-00020 a")
    link.focus()
    link.evaluate(
        "link => { getSelection().selectAllChildren(link); link.scrollIntoView({block: 'center'}) }"
    )
    top = link.bounding_box()["y"]
    site.hear("rsu-00020", m.Status(state="idle", profile="another board", why_not={}))
    refreshed(page)
    expect(page.locator("#device-rsu-00020")).to_contain_text("another board")
    assert page.evaluate("scrollY") > 500 and link.bounding_box()["y"] == pytest.approx(top, abs=1)
    scroll = page.evaluate("scrollY")
    site.hear("rsu-00020", m.Status(state="paused", profile="pi", why_not={}))  # which moves its row up
    refreshed(page)
    expect(page.locator("#device-rsu-00020")).to_contain_text("paused")
    assert abs(page.evaluate("scrollY") - scroll) < 100
    expect(link).to_be_focused()
    assert page.evaluate("String(getSelection())") == "rsu-00020"
    expect(page.get_by_label("Search")).to_have_value("roadside")
    order = page.locator("#devices tbody th a").all_inner_texts()
    page.reload()
    assert page.locator("#devices tbody th a").all_inner_texts() == order


def test_a_lost_coordinator_is_announced_and_found_again_without_signing_in(site, page):
    site.go_down()
    refreshed(page)
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach the coordinator")
    site.invite(Newcomer(name="meanwhile"))
    site.service.door.reachable = lambda: False
    site.serve()
    refreshed(page)
    expect(page.locator("#device-meanwhile")).to_be_visible()
    expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()
    expect(page.locator("#health")).to_contain_text("not connected to the broker")
    page.context.clear_cookies()
    refreshed(page)
    expect(page.get_by_label("Token")).to_be_visible()


def test_whatever_a_device_is_called_or_says_stays_text(site, page):
    names = ["n" * 63, "b", "c"]
    site.enrol(
        *(Newcomer(name=name, tags=(MARKUP["tag"],), district=MARKUP["area"], lat=1, lon=2) for name in names)
    )
    # Enrolment refuses such a name, but the pages must not depend on that.
    name, registry = "<img src=x id=name>", site.service.registry
    site.do(registry.devices.__setitem__, name, type(registry.devices["b"])(name, lat=1.1, lon=2))
    job = site.submit(MARKUP["job"], tags=(MARKUP["tag"],))
    absurd = {"cpu_share": math.nan, "temperature_c": math.inf, "month_bytes": 2**63, "month_budget_bytes": 0}
    site.hear(
        names[0],
        m.Status(state="idle", profile=MARKUP["board"], why_not={}, epsilon_spent=math.nan, **absurd),
    )
    site.do(site.service.jobs.fleet.receive, names[0], m.Decline(job, MARKUP["why"]), 0)
    groups = [{"district": district, "devices": 3, "skill": 0.1} for district in (MARKUP["area"], "plain")]
    verdict = {
        "job_id": job,
        "round": 1,
        "version": 1,
        "promoted": False,
        "gain": 0,
        "skills": [0.1],
        "groups": groups,
    }
    site.do(history.add_trial, site.service.store, msgspec.convert(verdict, TrialClosed), 0)
    for path, texts in (
        ("", [name, *MARKUP.values()]),
        (f"devices/{names[0]}", MARKUP.values()),
        (f"devices/{name}", [name]),
        (f"jobs/{job}", [MARKUP[kind] for kind in ("job", "tag", "area", "why")]),
        ("?" + urlencode(dict.fromkeys(("q", "why", "tag", "district"), MARKUP["why"])), [MARKUP["why"]]),
    ):
        page.goto(f"{site.url}/dashboard/{path}")
        shown = page.locator("main").inner_text()
        assert [text for text in texts if text not in shown] == []
        assert page.locator("img").count() == 0 and not re.search(r"\b(nan|inf)\b", shown)
        assert fits(page, TABLET_PX) and fits(page, PHONE_PX)


def points_by_district(number):
    """The third district's records are mostly noise, which no model forecasts much better than the baseline."""
    points = Points(number)
    if number >= 6:
        points.y += np.random.default_rng(number).normal(0, 2, points.y.shape).astype(np.float32)
    return points


def test_a_job_shows_its_error_rounds_and_worst_served_district(site, page):
    districts = {f"d{number}": ("east", "west", "noisy")[number // 3] for number in range(9)}
    site.enrol(*(Newcomer(name=name, district=district) for name, district in districts.items()))
    site.boot(districts, points_by_district)
    job, rows = (
        site.submit("line", "rounds=6", "promotion.every=2", "trust.screen=false"),
        site.service.jobs.rows,
    )
    site.run_until(lambda: rows[job].round == 3)
    page.reload()
    page.get_by_role("link", name="line", exact=True).click()
    page.get_by_text("Table of the latest rounds").click()
    site.run_until(lambda: rows[job].state == "finished")
    refreshed(page)
    expect(page.locator("#round")).to_contain_text("6 of 6")
    expect(page.locator("#round-table tbody tr:visible")).to_have_count(6)
    expect(page.locator("#fairness tbody th").first).to_have_text("noisy")
    expect(page.locator("#privacy")).to_contain_text("no noise")
    weights, errors = site.service.jobs.fleet.runs[job].versions.served, []
    for number in range(9):
        score = points_by_district(number).score(lambda x: x["x"] @ weights[:-1, None] + weights[-1], 4096)
        errors.append(100 * score.error / score.baseline_error)
    shown = float(page.locator("#error b").inner_text().rstrip("%"))
    assert shown == pytest.approx(np.median(np.reshape(errors, (3, 3)).mean(axis=1)), abs=1)
    assert fits(page, TABLET_PX) and fits(page, PHONE_PX)


def test_a_private_job_shows_its_budget_and_why_it_has_no_error(site, page):
    site.enrol(*(Newcomer(name=name) for name in "abc"))
    site.boot("abc")
    job = site.submit("people", "rounds=2", "privacy.mode=private", "privacy.epsilon=3")
    site.run_until(lambda: site.service.jobs.rows[job].state == "finished")
    site.hear("b", m.Status(state="idle", profile="phone", why_not={}, epsilon_spent=2.5, epsilon_budget=24))
    page.goto(f"{site.url}/dashboard/jobs/{job}")
    expect(page.locator("#privacy")).to_contain_text("ε 3, δ 1e-05, per device")
    expect(page.locator("#privacy")).to_contain_text("ε 2.5 of 24, by b")
    expect(page.locator("#privacy")).to_contain_text("at most, on any device")
    expect(page.locator("#errors")).to_contain_text("Under noise")
