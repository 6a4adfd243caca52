"""Real launchers and updaters, with the power cut at each step of an update, and with releases that are bad."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.edge_agent.updater.rig import STAND_IN, Fleet

# Each with the release's behaviour, and the version that must be in service in the end.
CUTS = {
    "the catalog is verified but not stored": ("after verify 1", "works", "2.0"),
    "in the download": ("after piece 2", "works", "2.0"),
    "downloaded": ("after download 1", "works", "2.0"),
    "the spare slot is given up": ("before installer 1", "works", "2.0"),
    "in the installation": ("after unpack 1", "works", "2.0"),
    "installed": ("before stage 1", "works", "2.0"),
    "staged": ("after stage 1", "works", "2.0"),
    "the trial's record is written but not in place": ("before rename 1", "works", "2.0"),
    "the trial is counted": ("after store 1", "works", "2.0"),
    "passed but not stored": ("before store 2", "works", "2.0"),
    "passed": ("after store 2", "works", "2.0"),
    "failed but not stored": ("before store 2", "crashes", "1.0"),
    "rolled back": ("after store 2", "crashes", "1.0"),
}
VERSIONS = {"2.0": "works", "3.0": "crashes"}
# With the one limit that must run out. The first release runs under it too, and is merely started again.
BAD = {
    "crashes": ({}, "exited with status 1"),
    "hangs": ({"silence_s": 1}, "hung"),
    "crashes-when-ready": ({}, "exited with status -9"),
    "has-no-command": ({}, "could not be started"),
    "does-not-install": ({}, "the kernels do not load"),
    "never-ready": ({"start_s": 3}, "was not ready within 3 s"),
    "never-connects": ({"trial_s": 2}, "did not reach the coordinator"),
    "cannot-update": ({"trial_s": 2}, "did not reach the coordinator"),
}
QUICK = ("crashes", "hangs")


def belongings(board):
    return {
        name: (board.state / name).read_bytes() for name in ("credentials.pem", "readings.db", "ledger.json")
    }


def furnish(board):
    (board.state / "readings.db").write_text("readings")
    (board.state / "ledger.json").write_text("ledger")
    return belongings(board)


def live_through(board, step):
    cut, _, outcome = CUTS[step]
    before = furnish(board)
    assert board.power_on([STAND_IN], POWER_CUT=cut).process.wait(300) == -signal.SIGKILL
    board.power_on().settle_on(outcome)
    return before


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """A board for each step. They run side by side, since each spends much of its time waiting."""
    with (
        Fleet(tmp_path_factory.mktemp("street")) as fleet,
        ExitStack() as stack,
        ThreadPoolExecutor(4) as pool,
    ):
        boards = {step: stack.enter_context(fleet.board(f"rsu-{at}")) for at, step in enumerate(CUTS)}
        for version, behaviour in VERSIONS.items():
            names = [f"--device={boards[step].name}" for step in CUTS if CUTS[step][1] == behaviour]
            fleet.publish(version, behaviour, to=names, ballast=2_500_000)
        yield fleet, {step: (board, pool.submit(live_through, board, step)) for step, board in boards.items()}


@pytest.mark.parametrize("step", CUTS)
def test_a_power_cut_leaves_a_working_version(street, step):
    fleet, runs = street
    (board, run), outcome = runs[step], CUTS[step][2]
    before, told = run.result(), (outcome, "current" if outcome == "2.0" else "failed")
    board.wait(lambda: ((said := fleet.status(board.name))["running"], said["state"]) == told, str(told))
    board.settle_on(outcome)
    board.power_off()
    assert belongings(board) == before
    assert board.version_in(board.boot.active) == outcome


@pytest.mark.parametrize(
    "behaviour", [one if one in QUICK else pytest.param(one, marks=pytest.mark.slow) for one in BAD]
)
def test_a_bad_release_is_rolled_back_and_does_not_block_the_next(fleet, behaviour):
    timing, reason = BAD[behaviour]
    with fleet.board("rsu", **timing) as board:
        before = furnish(board)
        fleet.publish("2.0", behaviour)
        board.power_on()
        attempts = 3 if "coordinator" in reason or behaviour == "does-not-install" else 1
        board.wait(lambda: len(board.boot.failures.get("2.0", ())) == attempts, "the release to be given up")
        board.wait(lambda: fleet.status("rsu")["state"] == "failed", "the failure to be reported")
        assert reason in fleet.status("rsu")["detail"]
        board.settle_on("1.0")
        board.power_off()
        (board.settings / "updates.toml").write_text("settle_s = 0.2\nretry_s = 0.2")
        fleet.publish("2.1")
        board.power_on().settle_on("2.1")
        assert len(board.boot.failures["2.0"]) == attempts
        assert belongings(board) == before


def test_a_release_that_takes_the_board_down_is_given_up_after_three_starts(fleet):
    with fleet.board("rsu") as board:
        fleet.publish("2.0")
        board.check()
        for _ in range(3):
            assert board.power_on([STAND_IN], POWER_CUT="after store 1").process.wait(120) == -signal.SIGKILL
        board.power_on([STAND_IN], POWER_CUT="after store 1").process.wait(120)
        assert (board.boot.active, board.boot.trial) == ("a", None)
        assert "3 restarts" in board.boot.failures["2.0"][0]


def test_a_release_that_passed_and_later_cannot_start_gives_way_to_the_one_before(fleet):
    with fleet.board("rsu") as board:
        fleet.publish("2.0")
        board.check()
        board.end_trial()
        (board.slots / "b/rotten").touch()
        board.power_on().settle_on("1.0")
        board.wait(lambda: "5 times in a row" in fleet.status("rsu")["detail"], "the report")


def test_an_agent_that_cannot_start_is_still_updated(fleet):
    with fleet.board("rsu", pause_s=0.5) as board:
        (board.slots / "a/rotten").touch()
        board.power_on().wait(lambda: fleet.status("rsu")["state"] == "current", "a first check")
        fleet.publish("2.0")
        board.process.send_signal(signal.SIGHUP)
        board.settle_on("2.0")


def test_a_rollback_holds_when_the_choice_of_slot_cannot_be_stored(fleet):
    with fleet.board("rsu") as board:
        fleet.publish("2.0", "crashes")
        board.check()
        (board.slots / "boot.new").mkdir()
        board.power_on().wait(lambda: board.log.count("cannot store") >= 4, "further tries at storing")
        board.wait(lambda: board.serving() == "1.0", "the old release")
        (board.slots / "boot.new").rmdir()
        board.settle_on("1.0")
        assert board.log.count("trying 2.0") == 1


def test_the_launcher_answers_systemd_and_outlives_damaged_files(fleet):
    with fleet.board("rsu") as board, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(120)
        (board.slots / "boot.json").write_text('{"active": "c"')
        (board.settings / "updates.toml").write_text("chek_s = 1")
        board.power_on(NOTIFY_SOCKET="@" + systemd.getsockname()[1:].decode())
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        board.settle_on("1.0")
        assert "updates.toml is ignored" in board.log
        again = [sys.executable, board.root / "launcher.py", "--root", board.root]
        second = subprocess.run(again, capture_output=True, text=True, timeout=120)
        assert second.returncode == 2 and "another launcher" in second.stderr
        board.process.terminate()
        assert board.process.wait(120) == 0
        assert board.serving() is None


def test_the_agent_does_not_outlive_a_killed_launcher(fleet):
    with fleet.board("rsu") as board:
        (board.slots / "a/behaviour").write_text("hangs")  # so that no failing heartbeat ends it instead
        board.power_on().settle_on("1.0")
        board.process.kill()
        board.wait(lambda: board.serving() is None, "the agent to end")
