"""A live fleet with its phones' port open, Python agents to share cohorts with, and phones in real Chromium."""

import contextlib
import functools
import re
import shutil
import threading

import msgspec
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from coordinator.api.requests import Plan
from edge_agent.rounds.device import Device
from edge_agent.tasks.choice import TASK
from edge_agent.tasks.choice.trips import trip_examples
from tests.coordinator.dashboard_rig import QUIET
from tests.live import LiveFleet, free_ports, line_devices
from wayside.simulation.exporting import export_for_people
from wayside.simulation.settings import load_simulation

PATIENCE_MS = 90_000
SCREEN = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}
HELP, LEARN, NEITHER = (
    "Learn my taste, and help everyone",
    "Learn my taste on this phone only",
    "Just plan trips",
)
# The certificate is the fleet's own, and no name but loopback's can be looked up.
FLAGS = [*QUIET, "--ignore-certificate-errors", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
NETWORK = re.compile("Failed to load|WebSocket is already")  # the browser's notes on refusals and hang-ups
KEPT = """([table, key]) => new Promise((done) => {
  indexedDB.open("wayside").onsuccess = ({target: {result: db}}) => {
    const store = db.transaction(table).objectStore(table);
    (key ? store.get(key) : store.getAll()).onsuccess = ({target}) => (db.close(), done(target.result));
  };
})"""


def trips(*overrides):
    return load_simulation(
        None, ["data.preset=trips", "participation.least_devices=3", *overrides], {"task": "choice"}
    )


@functools.cache
def trips_artifact():
    return export_for_people(trips(), None)


def made_up_decisions(seed, count):
    """Options in the planner's form, and a pick among them."""
    rng, decisions = np.random.default_rng(seed), []
    for _ in range(count):
        options = [
            {
                "mode": str(mode),
                "duration_s": int(rng.integers(300, 4000)),
                "cost_fares": round(rng.uniform(0, 3.2), 2),
                "wait_s": int(rng.integers(600)),
                "start_wait_s": int(rng.integers(600)),
                "transfers": int(rng.integers(3)),
                "walk_m": int(rng.integers(2000)),
                "congestion_fares": round(rng.uniform(0, 1.2), 2),
            }
            for mode in rng.choice(["walk", "bike", "car", "transit"], rng.integers(2, 9))
        ]
        decisions.append((options, int(rng.integers(len(options)))))
    return decisions


class PhoneFleet(LiveFleet):
    def __init__(self, root, app, city, *overrides):
        """`city` is the planner's settings."""
        (self.port,) = free_ports(1)
        feeds = msgspec.json.encode(city.gtfs).decode()
        phones = ["phones.enrolment=open", f"phones.port={self.port}", f"phones.app={app}"]
        super().__init__(root, *phones, f"trips.osm={city.osm}", f"trips.gtfs={feeds}", *overrides)
        self.url = self.home.settings.phones_url

    def submit_trips(self, *overrides, name="trips"):
        tags = ("phones", *{"kiosk"}.intersection(tag for one in self.client.devices() for tag in one.tags))
        return self.client.submit(
            Plan(name=name, job=trips(*overrides).job(), tags=tags), trips_artifact()
        ).id

    def state_of(self, name):
        return next((one.state for one in self.client.devices() if one.name == name), None)


class Agents:
    """Python devices on a thread of their own, which a test can stop at any kind of message."""

    def __init__(self):
        self.stop_at, self.stopped, self.go_on = None, threading.Event(), threading.Event()

    @contextlib.contextmanager
    def running(self, states):
        agents = self

        class Kiosk(Device):
            def make_learner(self, job, engine, artifact, rng):
                records = trip_examples(artifact.manifest, made_up_decisions(list(self.name.encode()), 8))
                return TASK.learner(job, engine, artifact.weights, records, rng)

            def receive(self, peer, message, now):
                if type(message) is agents.stop_at:
                    agents.stop_at, go_on = None, agents.go_on
                    agents.stopped.set()
                    go_on.wait()
                return super().receive(peer, message, now)

        with line_devices(states, Kiosk):
            try:
                yield self
            finally:
                self.go_on.set()

    def stop_at_next(self, kind):
        """They go on, if they were stopped."""
        earlier, self.go_on, self.stop_at = self.go_on, threading.Event(), kind
        self.stopped.clear()
        earlier.set()


@contextlib.contextmanager
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("Chromium is not on PATH (Debian's package: chromium)")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


class Phone:
    """One browser profile. It notes every address asked for, every script error and every breach of policy."""

    def __init__(self, chromium, url, **options):
        self.url, self.asked, self.complaints = url, [], []
        self.context = chromium.new_context(**SCREEN, **options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.on("request", lambda request: self.asked.append(request.url))
        self.context.on(
            "weberror", lambda error: self.complaints.append(error.error.stack or str(error.error))
        )
        self.context.on("console", lambda said: NETWORK.match(said.text) or self.complaints.append(said.text))

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.context.close()
        assert not self.complaints, self.complaints
        assert failure or (
            self.asked and [url for url in self.asked if not url.startswith(f"{self.url}/")] == []
        )

    def open(self, answer=None, path="/"):
        self.page = self.context.new_page()
        self.page.goto(self.url + path)
        if answer:
            self.press(answer)
        return self.page

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def pick(self, field, text):
        self.page.get_by_role("combobox", name=field, exact=True).fill(text)
        self.page.get_by_role("listbox").get_by_role("option").first.click()

    def plan(self, origin, destination, depart="2025-05-14T08:00"):
        self.page.get_by_label("When", exact=True).select_option("at")
        self.page.get_by_label("Day and time of leaving").fill(depart)
        self.pick("From", origin)
        self.pick("To", destination)

    @property
    def options(self):
        return self.page.get_by_role("list", name="Options, best first").get_by_role("button")

    def choose(self, words):
        self.options.filter(has_text=words).first.click()
        self.press("Go this way")
        expect(self.page.get_by_role("button", name="You are going this way")).to_be_visible()
        self.press("Back")

    def sees(self, words):
        expect(self.page.get_by_text(words).filter(visible=True).first).to_be_visible()

    def kept(self, key):
        return self.page.evaluate(KEPT, ["kept", key])

    def decisions(self):
        return [(one["options"], one["chosen"]) for one in self.page.evaluate(KEPT, ["choices", None])]
