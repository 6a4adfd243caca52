"""Canaries, widening and withdrawing, and what a download costs."""

import datetime as dt
import json
import shutil
import socket
import struct
import threading
from types import SimpleNamespace

import pytest

from coordinator.api.requests import Newcomer
from edge_agent.scheduler.budget import AGENT_USE, UPDATER_USE, DataBudget
from edge_agent.updater import slots
from edge_agent.updater.launcher import Timing
from edge_agent.updater.line import Line
from firmware_profiles.release import rollout
from firmware_profiles.release.keyring import Keyring
from fleet_core import release as r
from fleet_core.identity.https import Remote, Unreachable
from tests.edge_agent.updater.rig import refusal, stand_in_bundle

BALLAST = 3_000_000


@pytest.fixture
def fetched(monkeypatch):
    """The size of each piece that a device is sent."""
    sizes, real = [], Line.piece

    def piece(*arguments):
        sizes.append(len(data := real(*arguments)))
        return data

    monkeypatch.setattr(Line, "piece", piece)
    return sizes


def test_a_release_reaches_its_canary_alone_until_that_has_passed(fleet):
    boards = [fleet.board(f"rsu-{number}") for number in range(3)]
    said = fleet.publish("2.0", to=())
    assert all(board.check() for board in boards)
    (canary,) = [board for board in boards if board.staged]
    assert f"Offered to {canary.name}." in said
    assert "passed on no device yet" in refusal(fleet.update, "widen")
    canary.end_trial()
    fleet.update("widen")
    boards.append(fleet.board("enrolled-later"))
    assert all(board.check() and board.staged == "2.0" for board in boards if board is not canary)
    fleet.restart()
    assert "offered to every device, runs on 1." in fleet.update("status")
    assert [entry.action for entry in fleet.client.audit()].count("releases.replace") == 2


@pytest.mark.parametrize(("devices", "percent", "count"), [(1, 10, 1), (200, 10, 20), (7, 50, 4), (9, 0, 0)])
def test_a_share_is_exact_and_widening_keeps_the_canaries(devices, percent, count):
    names = [f"rsu-{number}" for number in range(devices)]
    first = rollout.offer(r.Release("2.0", ()), percent, (), names)
    wider = rollout.offer(first, 80, (), names)
    assert sum(map(first.is_for, names)) == count
    assert all(wider.is_for(name) for name in names if first.is_for(name))


def test_a_failure_stops_the_widening_and_a_retry_allows_one_more_attempt(fleet, fetched):
    board, _ = fleet.board("rsu"), fleet.board("other")
    fleet.publish("2.0", to=("--device", "rsu"))
    board.check()
    board.end_trial("exited with status 1")
    assert not board.staged and "failed on rsu" in refusal(fleet.update, "widen")
    fleet.update("retry")
    assert board.check() and board.staged == "2.0" and len(fetched) == 1
    board.end_trial("exited with status 1")
    assert not board.staged
    assert "every device" in fleet.update("widen", "--force")


def test_a_withdrawn_release_gives_way_to_the_other_slot_with_no_download(fleet, fetched):
    board = fleet.board("rsu")
    fleet.publish("2.0")
    board.check()
    board.end_trial()
    fleet.update("withdraw", "2.0")
    assert board.check() and board.staged == "1.0" and len(fetched) == 1
    board.end_trial()
    assert board.boot.versions == {"a": "1.0"} and fleet.status("rsu")["running"] == "1.0"
    assert not any((fleet.depot / "bundles").iterdir())
    assert "not newer than 2.0" in refusal(fleet.publish, "2.0.0")


def test_with_no_other_slot_a_withdrawn_release_gives_way_to_an_earlier_download(fleet):
    board = fleet.board("rsu", "3.0")
    fleet.publish("2.0")
    fleet.publish("3.0")
    fleet.update("withdraw", "3.0")
    assert board.check() and board.staged == "2.0"


def test_a_board_that_was_off_for_many_releases_takes_the_newest_and_old_ones_are_dropped(fleet):
    board = fleet.board("rsu")
    for version in ("1.8", "1.9", "1.10", "1.11"):
        fleet.publish(version)
    assert board.check() and board.staged == "1.11"
    assert len(list((fleet.depot / "bundles").iterdir())) == len(list(fleet.keys.glob("bundles/*"))) == 2


def test_a_broken_download_goes_on_and_the_next_release_fetches_only_what_changed(
    fleet, fetched, monkeypatch
):
    board, real = fleet.board("rsu"), Line.piece
    fleet.publish("2.0", ballast=BALLAST)

    def breaking(*arguments):
        if len(fetched) == 2:
            fleet.go_down()
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Line, "piece", breaking)
        assert not board.check()
    fleet.serve()
    assert board.check() and board.staged == "2.0"
    assert sum(fetched) == stand_in_bundle(fleet.root, "2.0", ballast=BALLAST).stat().st_size
    board.end_trial()
    fetched.clear()
    fleet.publish("2.1", ballast=BALLAST)
    assert board.check() and board.staged == "2.1" and sum(fetched) < 2000


def test_a_download_shares_the_agents_data_budget_and_goes_on_next_month(fleet, fetched):
    board, today = fleet.board("rsu", link="link = {metered = true, monthly_mb = 20}"), dt.date.today()
    agents = DataBudget(20, board.state / AGENT_USE, beside=board.state / UPDATER_USE)
    while not agents.ahead(today) and agents.spent(today) < 15e6:
        agents.add(1_000_000, today)
    before = agents.spent(today)
    fleet.publish("2.0", ballast=6_000_000)
    assert board.check() and not board.staged
    assert fleet.status("rsu")["state"] == "waiting" and "20 MB" in fleet.status("rsu")["detail"]
    assert 0 < sum(fetched) < agents.spent(today) - before and agents.spent(today) < 20e6
    for name in (AGENT_USE, UPDATER_USE):
        (board.state / name).unlink()
    assert board.check() and board.staged == "2.0"
    assert sum(fetched) < 6_020_000


def test_idle_checks_take_under_a_megabyte_a_month_and_are_all_charged(fleet, monkeypatch):
    board, wire, real = (
        fleet.board("rsu", link="link = {metered = true, monthly_mb = 50}"),
        [],
        socket.socket._real_close,
    )
    fleet.publish("1.0")
    board.check()

    def closing(link):
        if link.fileno() >= 0 and threading.current_thread() is threading.main_thread():
            info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 144)
            sent, received, packets_out, packets_in = struct.unpack_from("QQII", info, 120)
            wire.append(sent + received + 52 * (packets_out + packets_in + 4))  # four more to close
        real(link)

    before = DataBudget(50, board.state / UPDATER_USE).spent(dt.date.today())
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "_real_close", closing)
        board.check()
    charged = DataBudget(50, board.state / UPDATER_USE).spent(dt.date.today()) - before
    print(f"one check: {wire} bytes by the kernel's count, {charged} charged")
    assert len(wire) == 1 and 1000 < wire[0] <= charged
    assert charged * 31 * 86_400 / Timing().check_s < 1e6


def test_a_full_disk_holds_an_update_back_without_counting_against_it(fleet, fetched, monkeypatch):
    board = fleet.board("rsu")
    fleet.publish("2.0")
    with monkeypatch.context() as patch:
        patch.setattr(slots.shutil, "disk_usage", lambda _: SimpleNamespace(free=5 << 20))
        assert all(board.check() for _ in range(4)) and not fetched
    assert "5 are free" in fleet.status("rsu")["detail"]
    assert board.check() and board.staged == "2.0"


def test_sync_finishes_a_broken_upload_and_refills_a_restored_coordinator(fleet, monkeypatch):
    board, real, offsets = fleet.board("rsu"), Remote.call, []

    def breaking(self, method, path, *rest):
        if method == "PUT" and "offset" in path:
            offsets.append(path.partition("offset=")[2].partition("&")[0])
            if len(offsets) == 2:
                raise Unreachable("no answer")
        return real(self, method, path, *rest)

    monkeypatch.setattr(Remote, "call", breaking)
    assert "wayside update sync" in refusal(fleet.publish, "2.0", ballast=5_000_000)
    assert board.check() and not board.staged
    fleet.update("sync")
    assert offsets == ["0", "4194304", "4194304"]
    shutil.rmtree(fleet.depot)
    (fleet.home / r.TRUST_ROOT).unlink()
    fleet.restart()
    fleet.update("sync")
    assert board.check() and board.staged == "2.0"
    assert (fleet.home / r.TRUST_ROOT).read_bytes() == (board.settings / r.TRUST_ROOT).read_bytes()


def test_bad_input_is_refused_with_its_fix_and_signs_nothing(fleet):
    fleet.enrol(Newcomer(name="rsu-1"))
    stale = shutil.copytree(fleet.keys, fleet.root / "stale")
    fleet.publish("2.0")
    good, other = stand_in_bundle(fleet.root, "3.0"), Keyring.found(fleet.root / "other").path
    arm, before = stand_in_bundle(fleet.root, "3.1", architecture="riscv64"), Keyring(fleet.keys).catalog
    for words, keys, message in [
        (["init"], fleet.root / "new", "wayside update rotate"),
        (["init"], fleet.home / "keys", "outside it"),
        (["publish", good], fleet.root / "nowhere", "wayside update init"),
        (["publish", good], other, "not the keys"),
        (["publish", good], stale, "newest copy"),
        (["publish", fleet.root / "none.pyz"], None, "No such file"),
        (["publish", fleet.keys / "catalog.json"], None, "not a bundle"),
        (["publish", stand_in_bundle(fleet.root, "1.5")], None, "refuse downgrades"),
        (["publish", stand_in_bundle(fleet.root, "4.0rc1")], None, "numbers alone"),
        (["publish", good, good], None, "a second bundle"),
        (["publish", good, arm], None, "one version"),
        (["publish", good, "--share", "nan"], None, "from 0 to 100"),
        (["publish", good, "--device", "rsu1"], None, "Did you mean 'rsu-1'"),
        (["widen", "--share", "50"], None, "larger --share"),
        (["withdraw", "7"], None, "Choose from 2.0"),
        (["rotate", "--root-key", other / "root.key"], None, "not the key that devices trust"),
    ]:
        assert message in refusal(fleet.update, *words, keys=keys), words
    assert Keyring(fleet.keys).catalog == before
    assert json.loads(fleet.update("status", "--json"))["devices"][0]["state"] == "silent"
