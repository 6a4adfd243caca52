"""The app as a traveller meets it, in real Chromium."""

import pytest
from playwright.sync_api import expect

from edge_agent.phone.build import install_libraries
from tests.edge_agent.phone.rig import HELP, LEARN, NEITHER, Phone
from tests.live import wait_for
from tests.town import at

pytestmark = pytest.mark.slow

ACROSS_TOWN = "Stop 4-0", "Hopital"
SENSES = """window.battery = {charging: false, level: 0.2};
    navigator.getBattery = async () => battery;
    Object.defineProperty(navigator, "connection", {value: {type: "cellular"}})"""


@pytest.fixture(scope="module", autouse=True)
def job(fleet):
    return fleet.submit_trips()


def phones(fleet):
    return {one.name for one in fleet.client.devices()}


def test_every_screen_passes_axe_and_fits_a_small_phone(chromium, fleet):
    def check():
        phone.page.evaluate((install_libraries() / "axe-core/axe.min.js").read_text() + "; 0")
        for scheme in ("light", "dark"):
            phone.page.emulate_media(color_scheme=scheme)
            found = phone.page.evaluate("axe.run({preload: false}).then((result) => result.violations)")
            assert [(one["id"], one["nodes"][0]["html"]) for one in found] == []
        assert phone.page.evaluate("document.documentElement.scrollWidth") == 320

    with Phone(chromium, fleet.url) as phone:
        page = phone.open()
        page.set_viewport_size({"width": 320, "height": 600})
        phone.sees("Get around")
        check()
        phone.press(HELP)
        page.get_by_label("When", exact=True).select_option("at")
        page.get_by_label("Day and time").fill("2025-05-14T08:00")
        for field, text in zip(("From", "To"), ACROSS_TOWN, strict=True):  # from here on, by keyboard alone
            page.get_by_role("combobox", name=field, exact=True).press_sequentially(text)
            expect(page.get_by_role("listbox").get_by_role("option", selected=True)).to_be_visible()
            check()
            page.keyboard.press("Enter")
        expect(page.get_by_role("status").filter(has_text="Ranked for a typical traveller")).to_be_attached()
        check()
        tram = phone.options.filter(has_text="on foot").first
        tram.press("Enter")
        expect(page.get_by_role("heading", level=2)).to_be_focused()
        page.get_by_role("button", name="Go this way").press("Enter")
        phone.sees("Saved on this phone only")
        check()
        page.go_back()
        expect(page.locator(".option:focus")).to_contain_text("on foot")
        page.reload()
        phone.press("No")
        check()
        phone.press("Privacy")
        check()
        phone.press("Erase everything")
        check()


def test_it_can_be_installed_and_opens_with_its_map_and_last_route_offline(chromium, fleet):
    with Phone(chromium, fleet.url) as phone:
        page = phone.open(LEARN)
        phone.plan(*ACROSS_TOWN)
        phone.choose("Bike")
        page.wait_for_function("() => navigator.serviceWorker.controller")
        faults = phone.context.new_cdp_session(page).send("Page.getInstallabilityErrors")[
            "installabilityErrors"
        ]
        assert {fault["errorId"] for fault in faults} <= {"in-incognito"}
        fleet.kill_coordinator()
        try:
            page.reload()
            phone.press("Show the route")
            expect(page.get_by_role("list", name="Steps")).to_contain_text("Hôpital Général")
            expect(page.locator("canvas.leaflet-tile").first).to_be_visible()
            phone.press("Back")
            page.get_by_role("combobox", name="From").fill("Stop")
            phone.sees("The service cannot be reached")
        finally:
            fleet.start_coordinator()


def test_without_consent_nothing_is_learned_and_nobody_enrols(chromium, fleet):
    before = phones(fleet)
    for answer, learned in ((NEITHER, 0), (LEARN, 1)):
        with Phone(chromium, fleet.url) as phone:
            phone.open(answer)
            phone.plan(*ACROSS_TOWN)
            phone.choose("Bike")
            assert (len(phone.decisions()), phone.kept("keys"), phones(fleet)) == (learned, None, before)


def test_a_change_of_mind_and_feedback_correct_the_one_choice(chromium, fleet):
    def modes():
        return [options[chosen]["mode"] for options, chosen in phone.decisions()]

    with Phone(chromium, fleet.url) as phone:
        page = phone.open(LEARN)
        phone.plan(*ACROSS_TOWN)
        phone.choose("Bike")
        phone.choose("Car")
        assert modes() == ["car"]
        page.reload()
        phone.press("No")
        page.get_by_role("button", name="Walk").click()
        phone.sees("That stays on this phone")
        assert (modes(), phone.kept("trip")) == (["walk"], None)
        assert "Stop" not in str(phone.decisions()) and "Street" not in str(phone.decisions())
        phone.plan(*ACROSS_TOWN)
        phone.choose("Bike")
        page.reload()
        phone.press("Forget it")
        phone.sees("That trip is forgotten")
        assert modes() == ["walk"]


def test_bad_places_and_days_get_a_message_and_lose_nothing(chromium, fleet):
    with Phone(
        chromium, fleet.url, geolocation={"latitude": 0, "longitude": 0}, permissions=["geolocation"]
    ) as phone:
        page, alert = phone.open(NEITHER), phone.page.get_by_role("main").get_by_role("alert")
        page.get_by_role("combobox", name="From").fill("<img src=x> zzz")
        phone.sees("No such place")
        phone.plan(*ACROSS_TOWN, "2001-05-14T08:00")
        expect(alert).to_contain_text("2001")
        page.get_by_label("Day and time").fill("2025-05-14T08:00")
        expect(phone.options.first).to_be_visible()
        phone.press("Start from my location")
        expect(alert).to_contain_text("map")
        expect(page.get_by_role("combobox", name="To", exact=True)).to_have_value("Hôpital Général")
        phone.context.set_geolocation(dict(zip(("latitude", "longitude"), at(1, 1), strict=True)))
        page.reload()
        page.get_by_role("group", name="Map of the trip").click()
        expect(page.get_by_role("combobox", name="From")).not_to_have_value("")


def test_it_trains_only_when_battery_and_network_allow(chromium, fleet):
    before = phones(fleet)
    with Phone(chromium, fleet.url) as phone:
        phone.context.add_init_script(SENSES)
        page = phone.open(HELP)
        phone.press("Privacy")
        phone.sees("the battery is below half")
        page.evaluate("battery.level = 0.9")
        phone.sees("Paused on mobile data")
        assert phones(fleet) == before
        page.get_by_role("switch", name="Also on mobile data").click()
        phone.sees("Ready, and waiting")
        page.get_by_role("switch", name="Only while charging").click()
        phone.sees("until the phone is charging")
        wait_for(lambda: fleet.state_of(phone.kept("name")) == "offline", "the phone to hang up")
        page.evaluate("navigator.getBattery = undefined")
        phone.press("Help during this visit")
        phone.sees("Ready, and waiting")


def test_erasing_leaves_nothing_on_the_phone_in_any_tab_or_at_the_service(chromium, fleet):
    left = """async () => [
        (await caches.keys()).length, (await navigator.serviceWorker.getRegistrations()).length, localStorage.length]"""
    with Phone(chromium, fleet.url) as phone:
        other = phone.open(HELP)
        phone.plan(*ACROSS_TOWN)
        phone.choose("Bike")
        other.wait_for_function("() => navigator.serviceWorker.controller")
        name = wait_for(lambda: phone.kept("name"))
        page = phone.open()
        phone.press("Privacy")
        phone.press("Erase everything")
        phone.press("Erase")
        for tab in (page, other):
            expect(tab.get_by_role("button", name=HELP)).to_be_visible()
        assert [phone.kept(key) for key in ("settings", "keys", "name", "ledger", "model", "trip")] == [
            None
        ] * 6
        assert (phone.decisions(), page.evaluate(left), name in phones(fleet)) == ([], [0, 0, 0], False)


def test_a_revoked_phone_is_told_so_and_still_plans(chromium, fleet):
    with Phone(chromium, fleet.url) as phone:
        phone.open(HELP)
        phone.press("Privacy")
        phone.sees("Ready, and waiting")
        fleet.client.revoke(phone.kept("name"))
        phone.sees("has shut this phone out")
        phone.press("Back")
        phone.plan(*ACROSS_TOWN)
        phone.sees("Ranked for a typical traveller")


def test_a_code_is_typed_or_comes_with_the_link(chromium, fleet):
    (code, _, name), (_, link, other) = (
        row.split(",") for row in fleet.wayside("phone", "codes", 2).stdout.split()[1:]
    )
    with Phone(chromium, fleet.url) as phone:
        page = phone.open(HELP, "/#code=WRONG")
        phone.press("Privacy")
        phone.sees("That code is not valid")
        page.get_by_label("Your code").fill(f" {code.lower().replace('-', ' ')} ")
        phone.press("Use code")
        phone.sees("Ready, and waiting")
        assert (phone.kept("name"), page.url) == (name, f"{fleet.url}/")
    with Phone(chromium, fleet.url) as phone:
        phone.open(HELP, link.removeprefix(fleet.url))
        assert wait_for(lambda: phone.kept("name")) == other
