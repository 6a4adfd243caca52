"""The app's device, in Node, among Python devices and the real coordinator's machine."""

import random

import msgspec
import pytest
from cryptography.hazmat.primitives import serialization
from msgspec.structs import replace

from coordinator.rounds import events
from edge_agent.privacy.policy import Policy
from fleet_core.identity.keys import COORDINATOR
from fleet_core.privacy.accountant import epsilon_for
from fleet_core.protocol import link
from fleet_core.protocol import messages as m
from tests.federation import Federation, job_with, line_artifact, overhear

PHONE, BOARD = "d00", "d01"
PRIVATE = ("task=choice", "privacy.mode=private", "rounds=2")


class InNode:
    def __init__(self, twin):
        self._twin = twin

    def receive(self, _peer, frame, now):
        self._twin.receive(frame, now)

    def poll(self, now):
        return [(COORDINATOR, frame) for frame in self._twin.poll(now)]


def federate(twin, *overrides, devices=4, least_cohort=3):
    policy = Policy(lifetime_epsilon=16, hostile_share=0.1, least_cohort=least_cohort)
    fleet = Federation(job_with(*PRIVATE, *overrides), devices, lambda n: policy if n < 2 else Policy())
    der = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    secret, update = fleet.identities[0].signer.private_bytes(*der), [0.5] * line_artifact().manifest.shared
    limits = {"leastCohort": least_cohort, "lifetimeEpsilon": 16}
    twin.boot("test", PHONE, secret, fleet.identity.public_key, limits, update)
    fleet.endpoints[PHONE] = InNode(twin)
    return fleet


def alter(fleet, change):
    """Makes a coordinator that changes what it tells the phone and one board, in the same way."""
    post = fleet.coordinator._post
    fleet.coordinator._post = lambda outgoing: post(
        [(peer, change(message) if peer in (PHONE, BOARD) else message) for peer, message in outgoing]
    )


def said(heard, name):
    kinds = m.Shares | m.Upload | m.Reveal | m.Withdraw | m.Decline
    return [
        (type(one), getattr(one, "reason", None))
        for peer, one in heard
        if peer == name and isinstance(one, kinds)
    ]


@pytest.mark.parametrize(
    "devices", [4, 12]
)  # the first vote by open ballot, and the second on a sparse graph
def test_a_phone_pays_what_a_board_pays_and_serves_the_same_model(twin, devices):
    fleet = federate(twin, "privacy.neighbours=6", devices=devices).finish()
    assert [(one.contributors, one.accepted) for one in fleet.of(events.RoundClosed)] == [(devices, 1)] * 2
    assert len(fleet.of(events.TrialClosed)) == 2
    state, board = twin.state(), fleet.devices[BOARD]
    assert epsilon_for(state["accounts"]["1"], 1e-5) == pytest.approx(
        board.ledger.lifetime_epsilon(), rel=1e-9
    )
    served = board.participants[1].served.weights[: line_artifact().manifest.shared]
    assert (state["served"], state["dropped"]) == (served.tolist(), [])


@pytest.mark.parametrize(
    ("leaver", "last", "contributors"), [(PHONE, m.Shares, 4), (PHONE, m.Upload, 5), (BOARD, m.Shares, 4)]
)
def test_a_sum_opens_when_the_phone_or_its_neighbour_drops_out(twin, leaver, last, contributors):
    fleet = federate(twin, "privacy.neighbours=4", devices=5)
    heard = overhear(fleet)
    fleet.run_until(lambda: (last, None) in said(heard, leaver))
    del fleet.endpoints[leaver]
    fleet.run_until(lambda: fleet.of(events.RoundClosed))
    closed = fleet.of(events.RoundClosed)[0]
    assert (closed.contributors, closed.accepted) == (contributors, 1)


def test_a_lossy_repeating_forging_broker_changes_nothing(twin, monkeypatch):
    send = link.Link.send

    def in_small_chunks(self, message):
        with monkeypatch.context() as patch:
            patch.setattr(link, "CHUNK_BYTES", 100)
            send(self, message)

    monkeypatch.setattr(link.Link, "send", in_small_chunks)
    fleet, rng = federate(twin, "timing.answer_s=3000", "timing.gather_s=3000"), random.Random(0)
    fleet.tamper = lambda sender, recipient, frame: (
        rng.choice(
            [
                [],
                [frame],
                [frame, frame],
                [frame[:-1] + bytes([frame[-1] ^ 1]), frame],
                [frame, rng.choice(fleet.log)[2]],
            ]
        )
        if PHONE in (sender, recipient)
        else [frame]
    )
    fleet.finish()
    assert [one.contributors for one in fleet.of(events.RoundClosed)] == [4, 4]
    assert "forged frame" in twin.state()["dropped"]


def terms_with(**changes):
    return lambda one: replace(one, terms=replace(one.terms, **changes)) if isinstance(one, m.Ticket) else one


def only(kind, **changes):
    return lambda one: replace(one, **changes) if isinstance(one, kind) else one


@pytest.mark.parametrize(
    ("change", "never"),
    [
        (terms_with(sigma=0.0), m.Upload),
        (terms_with(sigma=0.6), m.Upload),
        (terms_with(tally_sigma=0.0), m.Upload),
        (terms_with(clip=1e6), m.Upload),
        (terms_with(quorum=2), m.Shares),
        (terms_with(quorum=9), m.Shares),
        (terms_with(count=3), m.Shares),
        (terms_with(tallies=0), m.Shares),
        (only(m.Ticket, own_key=bytes(32)), m.Shares),
        (only(m.Ticket, neighbours=(m.Keys(bytes(32)),) * 3), m.Shares),
        (only(m.Ticket, neighbours=()), m.Shares),
        (only(m.Ticket, neighbours=(m.Keys(bytes(range(32))),) * 3), m.Shares),
        (only(m.Relay, sealed=(b"x", b"", b"")), m.Upload),
        (only(m.Unmask, survivors=b"\xc0"), m.Reveal),
    ],
)
def test_a_phone_refuses_exactly_what_a_board_refuses(twin, change, never):
    fleet = federate(twin)
    heard = overhear(fleet)
    alter(fleet, change)
    fleet.run_until(lambda: fleet.of(events.RoundClosed))
    assert said(heard, PHONE) == said(heard, BOARD)
    assert any(peer == PHONE and isinstance(one, m.Volunteer) for peer, one in heard)
    assert never not in dict(said(heard, PHONE))


def test_messages_and_fields_of_a_later_release_are_passed_over(twin):
    def later(message):
        fields = msgspec.msgpack.decode(msgspec.msgpack.encode(message))
        return (
            msgspec.Raw(msgspec.msgpack.encode([*fields, "more"]))
            if isinstance(message, m.Ticket)
            else message
        )

    fleet = federate(twin)
    alter(fleet, later)
    fleet.run_until(lambda: PHONE in fleet.run.holdings)
    fleet.coordinator._post([(PHONE, msgspec.Raw(msgspec.msgpack.encode([99, 1, "news"])))])
    assert [one.contributors for one in fleet.finish().of(events.RoundClosed)] == [4, 4]
