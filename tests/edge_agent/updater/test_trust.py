"""What a device refuses, even from its own coordinator, and what must never lock it out."""

import datetime as dt
import json
import shutil
from dataclasses import replace

import msgspec
import pytest
from tuf.ngclient._internal import trusted_metadata_set

from edge_agent.updater import line
from firmware_profiles.release import rollout
from firmware_profiles.release.keyring import Keyring
from fleet_core import release as r
from tests.edge_agent.updater.rig import refusal, stand_in_bundle


def plant(fleet, catalog, bundle=None):
    """Writes to the coordinator's disk, as whoever holds that host could."""
    (fleet.depot / "bundles").mkdir(parents=True, exist_ok=True)
    (fleet.depot / "catalog.json").write_bytes(msgspec.json.encode(catalog))
    if bundle:
        shutil.copy(bundle, fleet.depot / "bundles" / r.digest_of(bundle))
    fleet.restart()


def offering(bundle):
    return r.Index(releases=(msgspec.structs.replace(rollout.describe_bundles([bundle]), cutoff=1.0),))


def signed_by_a_stranger(fleet, index):
    stranger = Keyring.found(fleet.root / "stranger")
    stranger.sign(index)
    return stranger


def other_key(fleet, index):
    return signed_by_a_stranger(fleet, index).catalog


def other_root(fleet, index):
    stranger = signed_by_a_stranger(fleet, index)
    stranger.rotate(stranger.path / "root.key")
    return stranger.catalog


def unsigned(fleet, index):
    files = other_key(fleet, index).files
    bare = {name: json.dumps(json.loads(text) | {"signatures": []}) for name, text in files.items()}
    return r.Catalog(2, bare | {r.INDEX: files[r.INDEX]})


def altered_index(fleet, index):
    return r.Catalog(2, Keyring(fleet.keys).catalog.files | {r.INDEX: msgspec.json.encode(index).decode()})


def index_alone(_fleet, index):
    return r.Catalog(2, {r.INDEX: msgspec.json.encode(index).decode()})


@pytest.mark.parametrize("forge", [other_key, other_root, unsigned, altered_index, index_alone])
def test_a_catalog_that_the_operator_did_not_sign_is_refused_and_a_true_one_still_taken(fleet, forge):
    board, bundle = fleet.board("rsu"), stand_in_bundle(fleet.root, "9.0")
    plant(fleet, forge(fleet, offering(bundle)), bundle)
    assert not board.check()
    assert fleet.status("rsu")["state"] == "refused"
    assert not (board.slots / "b").exists()
    shutil.rmtree(fleet.depot)
    fleet.restart()
    fleet.publish("2.0")
    assert board.check() and board.staged == "2.0"


def test_a_tampered_bundle_is_never_run_and_is_fetched_three_times_at_most(fleet):
    board = fleet.board("rsu")
    fleet.publish("2.0")
    (stored,) = (fleet.depot / "bundles").iterdir()
    stored.write_bytes(stored.read_bytes().replace(b"2.02.0", b"6.66.6"))
    assert [board.check() for _ in range(4)] == [False, False, False, True]
    assert "not the one that was signed" in fleet.status("rsu")["detail"]
    assert not (board.slots / "b").exists()
    fleet.update("retry")  # which also mends the coordinator's copy
    assert board.check() and board.staged == "2.0"


def test_an_older_catalog_cannot_bring_back_a_withdrawn_release(fleet):
    board = fleet.board("rsu")
    fleet.publish("2.0")
    old = Keyring(fleet.keys).catalog
    fleet.update("withdraw", "2.0")
    board.check()
    plant(fleet, old, stand_in_bundle(fleet.root, "2.0"))
    assert not board.check() and not board.staged
    assert fleet.status("rsu")["state"] == "refused"


@pytest.mark.parametrize("version", ["1.9", "1.10.0"])
def test_a_signed_release_that_is_no_newer_is_not_installed(fleet, version):
    board = fleet.board("rsu", "1.10")
    fleet.publish(version)
    assert board.check() and not board.staged
    assert fleet.status("rsu")["state"] == "current"


def test_a_bundle_for_another_architecture_is_not_downloaded(fleet):
    board = fleet.board("rsu")
    fleet.publish("2.0", architecture="riscv64")
    assert board.check() and not any((board.slots / "bundles").iterdir())
    assert "no bundle for" in fleet.status("rsu")["detail"]
    assert "built for riscv64" in refusal(fleet.publish, "2.1", architecture="riscv64")


def test_a_board_with_no_trust_root_installs_nothing(fleet):
    board = fleet.board("rsu")
    (board.settings / r.TRUST_ROOT).unlink()
    fleet.publish("2.0")
    assert board.check() and not board.staged
    assert f"{r.TRUST_ROOT} is missing" in fleet.status("rsu")["detail"]


def test_a_replaced_release_key_counts_no_more_even_if_it_ran_the_numbers_up(fleet):
    board, late = fleet.board("rsu"), fleet.board("late")
    thief = Keyring(shutil.copytree(fleet.keys, fleet.root / "stolen"))
    for _ in range(5):
        thief.sign(r.Index())
    plant(fleet, thief.catalog)
    assert board.check()
    shutil.rmtree(fleet.depot)
    fleet.restart()
    offline = (fleet.keys / "root.key").rename(fleet.root / "offline.key")
    assert "--root-key" in refusal(fleet.update, "rotate")
    fleet.update("rotate", "--root-key", offline)
    fleet.publish("2.0")
    assert board.check() and late.check() and board.staged == late.staged == "2.0"
    board.end_trial()
    thief.sign(offering(bundle := stand_in_bundle(fleet.root, "9.0")))
    plant(fleet, thief.catalog, bundle)
    assert not board.check() and not board.staged


@pytest.mark.parametrize("year", [1970, dt.date.today().year + 1, 2100])
def test_no_date_on_the_board_locks_it_out(fleet, monkeypatch, year):
    class Moment(dt.datetime):
        @classmethod
        def now(cls, tz=None):
            return cls(year, 1, 1, tzinfo=tz)

    class Day(dt.date):
        @classmethod
        def today(cls):
            return cls(year, 1, 1)

    clock = type(dt)("datetime")
    clock.__dict__.update(vars(dt), datetime=Moment, date=Day)
    board = fleet.board("rsu", link="link = {metered = true, monthly_mb = 1}")
    # A month that was spent long ago, which a clock stuck in 1970 would never see end.
    (board.state / "data-use-updates.json").write_text('{"format": 1, "months": {"1970-01": 1000000}}')
    fleet.publish("2.0")
    monkeypatch.setattr(trusted_metadata_set, "datetime", clock)
    monkeypatch.setattr(line, "dt", clock)
    assert board.check() and board.staged == "2.0"


def test_damaged_records_on_the_board_are_made_again(fleet):
    board = fleet.board("rsu")
    fleet.update("rotate")
    board.check()
    for path in (board.state / "updates").rglob("*.json"):
        path.write_bytes(b"")
    fleet.publish("2.0")
    assert board.check() and board.staged == "2.0"


def test_releases_are_served_to_enrolled_devices_and_changed_by_the_operator_only(fleet):
    board = fleet.board("rsu")
    fleet.publish("2.0")
    (digest,) = Keyring(fleet.keys).index.digests
    bundle, viewer = f"{r.BUNDLES_PATH}/{digest}", fleet.home.read("viewer.token").strip()
    for bearer in (None, "rsu:" + "00" * 64, "rsu:zz", viewer):
        remote = replace(fleet.client.remote, bearer=bearer)
        assert "enrolled devices only" in refusal(remote.call, "GET", f"{bundle}?offset=0&length=9", bytes)
        assert "enrolled devices only" in refusal(remote.call, "GET", f"{bundle}/outline", bytes)
        assert "operator.token" in refusal(remote.call, "PUT", r.CATALOG_PATH, bytes, b"{}")
        assert "operator.token" in refusal(remote.call, "PUT", f"{bundle}?offset=0&total=1", bytes, b"x")
    fleet.client.revoke("rsu")
    assert "enrolled devices only" in refusal(board.check)
    secrets = [path.read_bytes().splitlines()[1] for path in fleet.keys.glob("*.key")]
    files = [path.read_bytes() for path in fleet.home.path.rglob("*") if path.is_file()]
    assert len(secrets) == 2 and not any(secret in file for secret in secrets for file in files)
