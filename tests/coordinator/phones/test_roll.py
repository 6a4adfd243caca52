"""Who gets a place, on a real store and without sockets."""

import contextlib
import time

import pytest
from msgspec.structs import replace

from coordinator.api.client import submission
from coordinator.api.requests import Invite, Newcomer, Plan
from coordinator.home.founding import found_fleet
from coordinator.home.settings import CoordinatorSettings
from coordinator.phones.codes import new_code
from coordinator.phones.models import Models
from coordinator.phones.port import serving_phones
from coordinator.phones.roll import CodeNeeded, Full, Roll
from coordinator.rounds.events import RoundClosed
from coordinator.service.core import Service
from coordinator.service.refusals import Forbidden
from fleet_core.errors import InputError, ProtocolError
from fleet_core.identity.enrolment import Renewal
from fleet_core.protocol import messages as m
from fleet_core.settings import load_settings
from tests.coordinator.phones.rig import Handset
from tests.federation import Federation, job_with, line_artifact

FOR_PHONES = "task=choice", "privacy.mode=private", "participation.least_devices=3"


@pytest.fixture
def start(tmp_path):
    """Starts the service with these settings, on the same store each time."""
    home = found_fleet(tmp_path / "fleet", CoordinatorSettings())
    with contextlib.ExitStack() as stack:

        def start(*overrides):
            stack.close()
            settings = load_settings(CoordinatorSettings, None, ["phones.enrolment=open", *overrides])
            service = Service(type(home)(home.path, settings))
            stack.enter_context(service.store)
            return service, Roll(service)

        yield start


def submit(service, *overrides, tags=()):
    plan = Plan(name=f"job-{len(service.jobs.rows)}", job=job_with(*overrides), tags=tags)
    return service.jobs.submit(submission(plan, line_artifact()))


def test_joining_twice_or_after_a_restart_gives_the_same_place(start):
    phone = Handset().join(start("phones.most=1")[1])
    service, roll = start("phones.most=1")
    assert roll.admits(phone.name, phone.password)
    assert list(service.registry.devices) == [phone.name] == [phone.join(roll).name]


def test_only_the_holder_of_the_key_joins_connects_or_leaves(start):
    service, roll = start()
    phone, other = Handset().join(roll), Handset()
    with pytest.raises(Forbidden):
        roll.join(replace(other.application, proof=phone.application.proof), "")
    with pytest.raises(Forbidden):
        roll.leave(replace(phone.departure, proof=phone.password))
    assert not roll.admits(phone.name, other.prove(f"connect {phone.name}"))
    assert roll.leave(phone.departure)
    assert not (service.registry.devices or service.door.knows(phone.name) or start()[0].registry.devices)


@pytest.mark.parametrize(
    ("limit", "addresses", "words"),
    [
        ("phones.most=2", ["192.0.2.1", "192.0.2.2", "192.0.2.3"], "all the phones"),
        ("phones.per_hour=2", ["192.0.2.1", "192.0.2.2", "192.0.2.3"], "just now"),
        ("phones.per_address_per_day=2", ["192.0.2.1"] * 3, "this network"),
        ("phones.per_address_per_day=2", ["2001:db8::1", "2001:db8::2", "2001:db8:0:ff::3"], "this network"),
    ],
)
def test_newcomers_are_limited_and_members_are_not(start, limit, addresses, words):
    _, roll = start(limit)
    members = [Handset().join(roll, address) for address in addresses[:2]]
    with pytest.raises(Full, match=words):
        Handset().join(roll, addresses[2])
    members[0].join(roll, addresses[2])


def test_a_code_holds_one_place_however_it_is_typed(start, tmp_path):
    early = Handset().join(start()[1])
    service, roll = start("phones.enrolment=code")
    code, foreign = new_code(service.home), new_code(found_fleet(tmp_path / "other", CoordinatorSettings()))
    first = Handset(code).join(roll)
    retyped = " " + code.lower().replace("-", "\N{EN DASH}").replace("o", "0").replace("i", "1")
    for typed, words in (
        (None, "enter the code"),
        (foreign, "not valid"),
        ("ß" * 12, "not valid"),
        (retyped, "in use"),
    ):
        with pytest.raises(CodeNeeded, match=words):
            Handset(typed).join(roll)
    assert not roll.admits(early.name, early.password)
    roll.leave(first.departure)
    second = Handset(retyped).join(roll)
    service.revoke(second.name)
    assert not roll.leave(second.departure)
    with pytest.raises(Forbidden):
        Handset(code).join(roll)


def test_silent_phones_lapse_but_revoked_ones_and_boards_stay(start):
    service, roll = start("limits.devices=1")
    _silent, heard, revoked = (Handset().join(roll) for _ in range(3))
    service.registry.invite(Invite(devices=(Newcomer(name="rsu-1"),)))  # phones take no board's place
    service.revoke(revoked.name)
    service.clock = lambda: time.time() + 61 * 86_400
    service.door.traffic[heard.name].heard_at = service.clock()
    roll.lapse()
    assert start()[0].registry.devices.keys() == {heard.name, revoked.name, "rsu-1"}


def test_a_phone_gets_no_certificate_and_no_board_gets_a_phones_name(start):
    service, roll = start()
    phone = Handset().join(roll)
    with pytest.raises(Forbidden):
        service.registry.renew(Renewal(phone.name, phone.prove(phone.name)))
    with pytest.raises(InputError, match="kept for travellers"):
        service.registry.invite(Invite(devices=(Newcomer(name=Handset().name),)))


def test_a_phone_is_no_part_of_a_job_that_does_not_ask_for_phones(start):
    service, roll = start()
    fleet, models = service.jobs.fleet, Models(service)
    others = [submit(service), submit(service, *FOR_PHONES)]
    assert models.served() is None
    theirs, phone = submit(service, *FOR_PHONES, tags=("phones",)), Handset().join(roll)
    assert [offer.job_id for _, offer in fleet.connected(phone.name, 0)] == [theirs]
    for job_id in others:
        with pytest.raises(ProtocolError):
            fleet.receive(phone.name, m.Accept(job_id, True, None, None, 3), 0)
        assert not fleet.runs[job_id].roster.on_the_way and models.graphs(job_id) is None
    assert models.graphs(theirs)


@pytest.mark.parametrize(
    "overrides",
    [("privacy.mode=private",), ("task=choice",), FOR_PHONES[:2], (*FOR_PHONES, "privacy.epsilon=inf")],
)
def test_a_job_that_no_phone_would_join_is_refused(start, overrides):
    with pytest.raises(InputError, match="the tag phones"):
        submit(start()[0], *overrides, tags=("phones",))


def test_no_round_is_spent_until_enough_devices_are_ready():
    fleet = Federation(job_with(*FOR_PHONES, "participation.least_devices=5", "rounds=1"), 5)
    fleet.run._expected, late = 0, fleet.endpoints.pop("d04")
    fleet.run_until(lambda: fleet.now > 600)
    assert (len(fleet.run.roster.ready), fleet.run.round) == (4, 0)
    fleet.endpoints["d04"] = late
    assert [one.contributors for one in fleet.finish().of(RoundClosed)] == [5]


def test_the_port_opens_only_when_asked_and_says_what_is_missing(start, tmp_path):
    def open_port(*overrides):
        with serving_phones(start(*overrides)[0], None):
            pass

    assert CoordinatorSettings().phones.enrolment == "off"
    open_port("phones.enrolment=off")
    (tmp_path / "index.html").touch()
    ready = f"phones.app={tmp_path}", "trips.osm=city.osm"
    for overrides, words in [
        ((), "wayside phone build"),
        (ready[:1], "trips.osm"),
        ((*ready, "phones.certificate=none.pem"), "No such file"),
        ((*ready, f"phones.certificate={tmp_path}/fleet/authority.pem"), "no matching pair"),
    ]:
        with pytest.raises(InputError, match=words):
            open_port(*overrides)
