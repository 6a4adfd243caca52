import pytest
from cryptography import x509
from msgspec.structs import replace

from coordinator.api.requests import Invite, Newcomer
from coordinator.home import folder
from coordinator.home.backup import back_up, restore
from coordinator.service.refusals import Forbidden
from coordinator.store import audit
from coordinator.store.database import StoreUnwritable
from fleet_core.errors import InputError
from fleet_core.identity.enrolment import Renewal, Token, claim
from fleet_core.identity.keys import Identity
from tests.rig import Rig, application

DAY_S = 86_400


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path / "fleet", 1)


def key():
    return Identity("wayside", "")


def renew(rig, name="d00", signer=None):
    proof = (signer or rig.identities[name]).signer.sign(claim(name))
    return x509.load_pem_x509_certificate(
        rig.service.registry.renew(Renewal(name, proof)).certificate.encode()
    )


def test_a_token_serves_one_key_however_often_that_key_asks(rig):
    token, first = rig.token("new"), key()
    grant = rig.service.enrol(application(token, first))
    rig.restart()
    assert rig.service.enrol(application(token, first)) == grant
    with pytest.raises(Forbidden, match="already been used"):
        rig.service.enrol(application(token, key()))


def test_a_token_needs_proof_of_the_key_and_is_not_stored(rig):
    token = rig.token("new")
    with pytest.raises(Forbidden):
        rig.service.enrol(replace(application(token, key()), public_key=key().public_key))
    assert not any(Token.parse(token).secret in file.read_bytes() for file in rig.home.path.iterdir())


@pytest.mark.parametrize("end", ["expiry", "replacement", "revocation", "restore"])
def test_an_unused_token_ends(rig, tmp_path, end):
    token = rig.token("new")
    if end == "expiry":
        rig.now += 7 * DAY_S + 1
    elif end == "replacement":
        rig.token("new")
    elif end == "revocation":
        rig.service.revoke("new")
    else:
        back_up(rig.home, tmp_path / "backup")
        rig.home = restore(tmp_path / "backup", tmp_path / "again")
        rig.restart()
    with pytest.raises(Forbidden, match="Get a new one"):
        rig.service.enrol(application(token, key()))


def test_one_bad_name_refuses_the_whole_list(rig):
    with pytest.raises(InputError, match="d00 is already enrolled"):
        rig.service.registry.invite(Invite(devices=(Newcomer(name="fine"), Newcomer(name="d00"))))
    rig.restart()
    assert list(rig.service.registry.devices) == ["d00"]


def test_a_certificate_is_renewed_when_due_even_after_it_has_lapsed(rig):
    first = renew(rig)
    rig.now += 29 * DAY_S
    assert renew(rig) == first
    rig.now += 300 * DAY_S
    assert renew(rig).not_valid_after_utc.timestamp() == pytest.approx(
        rig.service.clock() + 90 * DAY_S, abs=2
    )
    with pytest.raises(Forbidden):
        renew(rig, signer=key())


def test_revoking_lists_every_live_certificate_and_frees_the_name(rig):
    first = renew(rig)
    rig.now += 31 * DAY_S
    serials = {first.serial_number, renew(rig).serial_number}
    old_key = rig.identities["d00"]
    rig.service.revoke("d00")
    assert "user d00\ntopic deny #" in rig.home.read(folder.BROKER_ACCESS)
    rig.join("d00")
    listed = x509.load_pem_x509_crl(rig.home.read(folder.REVOCATIONS).encode())
    assert {entry.serial_number for entry in listed} == serials and len(serials) == 2
    assert "deny" not in rig.home.read(folder.BROKER_ACCESS)
    with pytest.raises(Forbidden):
        renew(rig, signer=old_key)
    actions = [entry.action for entry in audit.latest(rig.service.store, 4)]
    assert actions == ["device.enrol", "device.invite", "device.revoke", "device.renew"]


def test_a_device_is_shut_out_even_when_the_disk_is_full(tmp_path):
    rig = Rig(tmp_path)
    identity = rig.identities["d00"] = Identity("wayside", "d00")
    papers = application(rig.token("d00"), identity)
    rig.service.enrol(papers)
    rig.fill_disk()
    with pytest.raises(StoreUnwritable):
        rig.service.revoke("d00")
    rig.service.enrol(papers)
    rig.boot("d00")
    rig.settle()
    assert not rig.service.jobs.fleet.online and rig.service.door.dropped["unknown sender"]


def test_the_coordinators_own_papers_stay_valid_for_years(rig):
    for _ in range(3 * 73):
        rig.now += 5 * DAY_S
        rig.service.renew_files()
        papers = [
            x509.load_pem_x509_certificate(rig.home.read(one).encode())
            for one in (folder.SERVER, folder.CLIENT)
        ]
        listed = x509.load_pem_x509_crl(rig.home.read(folder.REVOCATIONS).encode())
        ends = [listed.next_update_utc, *(paper.not_valid_after_utc for paper in papers)]
        assert min(ends).timestamp() > rig.service.clock() + 55 * DAY_S
        assert listed.last_update_utc.timestamp() < rig.service.clock()
