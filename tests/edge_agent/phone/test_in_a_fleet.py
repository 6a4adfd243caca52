"""Real Chromium at phone size, real Mosquitto, a real coordinator and Python agents."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from edge_agent.tasks.choice.learner import summed_update
from edge_agent.tasks.choice.trips import trip_batch
from edge_agent.training.engine import Engine
from fleet_core.privacy.accountant import epsilon_for
from fleet_core.privacy.release import release_rho
from fleet_core.protocol import messages as m
from fleet_core.secure_sum.member import Member
from tests.edge_agent.phone.rig import HELP, Agents, Phone, trips, trips_artifact
from tests.edge_agent.phone.tap import Tap, could_be_an_update, opened
from tests.live import wait_for

PATIENT = ("timing.answer_s=600", "timing.gather_s=600")  # no test may pass by waiting a deadline out
ACROSS_TOWN = "Stop 4-0", "Hopital"


@pytest.fixture(scope="module")
def kiosks(fleet):
    return [fleet.enrol(f"kiosk-{number}", tags=("kiosk",)) for number in range(3)]


@pytest.fixture
def agents(fleet, kiosks):
    with Agents().running(kiosks) as running:
        wait_for(lambda: {fleet.state_of(state.name) for state in kiosks} == {"idle"}, "the agents")
        yield running


def connected(phone):
    phone.press("Privacy")
    phone.sees(re.compile("Nothing is being trained|Training has finished"))
    phone.press("Back")


def owed(tap, job):
    """By the Python accountant, for everything that the phone was seen to send."""
    tickets = {ticket.cohort: ticket.terms for ticket in tap.heard(m.Ticket)}
    trials = {trial.trial: trial.open_terms for trial in tap.heard(m.Trial)}
    paid = [tickets[one.cohort] for one in tap.sent(m.Upload)] + [
        trials[one.trial] for one in tap.sent(m.Ballot)
    ]
    return [release_rho(terms, job.privacy) for terms in paid]


def assert_paid_once_for_each(phone, tap):
    ledger, rhos = phone.kept("ledger") or {"accounts": {}, "uploads": 0}, owed(tap, trips().job())
    assert (ledger["uploads"], sum(ledger["accounts"].values())) == (len(rhos), pytest.approx(sum(rhos)))
    assert len({upload.cohort for upload in tap.sent(m.Upload)}) == len(tap.sent(m.Upload))


def test_a_traveller_plans_chooses_and_helps_train_and_no_choice_leaves(
    chromium, fleet, agents, app, monkeypatch
):
    pair_seeds, mask = {}, Member.mask

    def colluding(member, *arguments):
        for seat, (seed, _) in zip(member._neighbours, member._agreed, strict=True):
            pair_seeds[member.ticket.seat, seat] = seed
        return mask(member, *arguments)

    monkeypatch.setattr(Member, "mask", colluding)
    agents.stop_at_next(m.Offer)  # with one device in the job no round begins
    with Tap(fleet) as tap, Phone(chromium, tap.url) as phone:
        page = phone.open()
        expect(page.get_by_role("heading", level=1)).to_have_text("Town <b>Trips</b> & {script}")
        assert phone.kept("keys") is None and not [one for one in tap.requests() if "/v1/" in one.target]
        phone.press(HELP)
        connected(phone)
        job_id = fleet.submit_trips("rounds=1", "privacy.epsilon=16", *PATIENT)
        job = trips("privacy.epsilon=16").job()
        wait_for(lambda: tap.sent(m.Ready), "the phone to take the job")

        # It plans, chooses the option that it ranked last, retrains, and the ranking shifts.
        phone.plan(*ACROSS_TOWN)
        phone.sees("Ranked for a typical traveller")
        last = phone.options.last.get_attribute("id")
        page.evaluate("navigator.serviceWorker.ready.then(() => {})")
        for count in range(1, 4):
            asked = None
            while asked != len(tap.requests()):  # the search's own requests may still be on their way
                asked = len(tap.requests())
                page.wait_for_timeout(1500)
            page.locator(f"#{last}").click()
            phone.press("Go this way")
            phone.sees("Saved on this phone only")
            phone.press("Back")
            phone.sees(f"Ranked from your {count} choice")
            # Choosing asks for nothing. The first time round, the app may still be filling its cache.
            assert count == 1 or {one.target for one in tap.requests()[asked:]} <= {"/offline.js"}
            phone.plan(*ACROSS_TOWN, f"2025-05-{14 + count}T08:00")
        expect(phone.options.first).to_have_id(last)
        expect(phone.options.first).to_contain_text("Moved up by your choices")

        # It finishes a secure round in one cohort with three Python agents.
        agents.go_on.set()
        (closed,) = fleet.wait_until_ended(job_id).rounds
        assert (closed.contributors, closed.accepted) == (4, 1)
        assert_paid_once_for_each(phone, tap)
        phone.press("Privacy")
        phone.sees(f"{np.ceil(100 * epsilon_for(sum(owed(tap, job)), 1e-5) - 1e-6) / 100:.2f} of 16 spent")

        print(f"Last place to first in three choices. Connecting, a round and a vote: {tap.mqtt_bytes} bytes")

        # The capture holds no choice and no unmasked update.
        (ticket,), (upload,), (reveal,) = tap.heard(m.Ticket), tap.sent(m.Upload), tap.sent(m.Reveal)
        terms, own = ticket.terms, [(reveal.seed, False)]
        assert tap.strays(app) == []
        assert not could_be_an_update(opened(upload, terms), terms, job.privacy)
        assert not could_be_an_update(opened(upload, terms, own), terms, job.privacy)

        # The controls. With all three neighbours' secrets the same check does find it, under its noise.
        pairs = [(seed, dealer < seat) for (dealer, seat), seed in pair_seeds.items() if seat == ticket.seat]
        bare, artifact = opened(upload, terms, own + pairs), trips_artifact()
        assert could_be_an_update(bare, terms, job.privacy)
        update = summed_update(
            Engine(artifact), artifact.weights, trip_batch(artifact.manifest, phone.decisions())
        )
        noise = bare - update * min(1, terms.clip / np.linalg.norm(update)) / terms.step
        assert 0.3 < np.sqrt(np.mean(noise**2)) / terms.sigma < 2.2
        page.evaluate(
            """fetch("/trips/search", {method: "POST", body: '{"text":"a","limit":1,"chosen":2}'})"""
        )
        page.evaluate("fetch('/v1/model?chosen=2').then(() => {})")
        assert len(tap.strays(app)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("held_at", "last_sent", "first_round"), [(m.Ticket, m.Shares, 3), (m.Relay, m.Upload, 4)]
)
def test_a_tab_closed_in_mid_round_loses_nothing_and_pays_nothing_twice(
    chromium, fleet, agents, held_at, last_sent, first_round
):
    with Tap(fleet) as tap, Phone(chromium, tap.url) as phone:
        phone.open(HELP)
        connected(phone)
        phone.plan(*ACROSS_TOWN)
        phone.choose("Bike")
        before, name = phone.decisions(), phone.kept("name")
        agents.stop_at_next(held_at)
        job_id = fleet.submit_trips("rounds=3", *PATIENT)
        wait_for(lambda: tap.sent(last_sent) and agents.stopped.is_set(), "the phone's step")
        phone.page.close()
        wait_for(lambda: fleet.state_of(name) == "offline", "the coordinator to miss it")
        agents.stop_at_next(m.Train)
        wait_for(agents.stopped.is_set, "the next round")

        phone.open()
        phone.sees("Would you go this way again?")
        assert (phone.decisions(), phone.kept("name")) == (before, name)
        assert_paid_once_for_each(phone, tap)
        wait_for(lambda: fleet.state_of(name) == "training", "the phone to train again")
        agents.go_on.set()
        rounds = fleet.wait_until_ended(job_id).rounds
        assert [(one.contributors, one.accepted) for one in rounds] == [(first_round, 1), (4, 1), (4, 1)]
        assert_paid_once_for_each(phone, tap)


@pytest.mark.slow
def test_two_tabs_are_one_phone(chromium, fleet, agents):
    with Tap(fleet) as tap, Phone(chromium, tap.url) as phone:
        first = phone.open(HELP)
        connected(phone)
        phone.plan(*ACROSS_TOWN)
        second = phone.open()
        phone.plan(*ACROSS_TOWN)
        phone.choose("Walk")
        phone.page = first
        phone.sees("Ranked from your 1 choice")
        phone.choose("Bike")
        phone.page = second
        phone.press("Privacy")
        phone.sees("Another tab of this app is helping")
        phone.sees("2 choices on this phone")

        assert fleet.wait_until_ended(fleet.submit_trips("rounds=1", *PATIENT)).rounds[0].contributors == 4
        assert len([one for one in tap.requests() if one.target == "/mqtt"]) == len(tap.sent(m.Upload)) == 1
        assert_paid_once_for_each(phone, tap)
        phone.sees("on 2 contributions")
        first.close()
        phone.sees("Training has finished")
        assert_paid_once_for_each(phone, tap)


@pytest.mark.slow
def test_nothing_is_uploaded_when_the_ledger_cannot_be_written(chromium, fleet, agents):
    full = """const put = IDBObjectStore.prototype.put;
        IDBObjectStore.prototype.put = function (value, key) {
          if (key === "ledger") throw new DOMException("full", "QuotaExceededError");
          return put.call(this, value, key);
        }"""
    with Tap(fleet) as tap, Phone(chromium, tap.url) as phone:
        phone.context.add_init_script(full)
        phone.open(HELP)
        connected(phone)
        assert fleet.wait_until_ended(fleet.submit_trips("rounds=1", *PATIENT)).rounds[0].contributors == 3
        assert [one.reason for one in tap.sent(m.Decline)] == ["the privacy ledger cannot be written"]
        assert tap.sent(m.Shares) and not tap.sent(m.Upload | m.Ballot)
