import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from firmware_profiles import load_profile
from fleet_core.errors import InputError
from fleet_core.profile import Cpu, Memory
from hwtests.hil import report
from hwtests.studies.agent_rig import until
from hwtests.targets.inventory import load_inventory
from hwtests.targets.local import LocalTarget
from hwtests.targets.target import TargetError, end

HIL = Path(report.__file__).parent
BOARD = '[targets.pi]\nprofile = "pi4"\n'


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "give each target a table"),
        ("[[targets]]\nkind = 'local'", "give each target a table"),
        ("[targets.pi", "not valid TOML"),
        ("[target.pi]\nkind = 'local'", "Did you mean 'targets'"),
        ('[targets."a b"]\nkind = "local"', "[targets.a b]: not a name"),
        ('[targets.pi]\nhost = "pi"', "[targets.pi]: no profile"),
        (BOARD, "[targets.pi]: no host"),
        (BOARD + 'hots = "pi"', "[targets.pi]: unknown setting 'hots'. Did you mean 'host'?"),
        (BOARD + 'kind = "qemu"', "kind = 'qemu': choose one of"),
        (BOARD + 'host = "two words"', "is not a host"),
        (BOARD + 'host = "pi"\nport = 0', "[targets.pi]: port = 0"),
        (BOARD + 'host = "pi"\nidentity = "key"', "key: no such file"),
        (BOARD + 'host = "pi"\npower_off = "true"', "both power_off and power_on"),
        (BOARD + 'kind = "local"\nconsole = "true"', "console is for boards over SSH"),
        ('[targets.pi]\nkind = "local"\nprofile = "pi9"', "[targets.pi]: unknown profile 'pi9'"),
        ('[targets.pi]\nkind = "emulated"\nprofile = "rsu-x86"', "cannot emulate"),
    ],
)
def test_a_bad_inventory_gets_one_message_with_the_place(tmp_path, text, told):
    (path := tmp_path / "lab.toml").write_text(text)
    with pytest.raises(InputError) as refusal:
        load_inventory(path)
    assert str(refusal.value).startswith(f"{path}: ")
    assert told in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_files_are_found_beside_the_inventory(tmp_path):
    (tmp_path / "own.toml").write_text('name = "own"\narchitecture = "aarch64"')
    (tmp_path / "key").touch()
    (tmp_path / "lab.toml").write_text('[targets.Pi-1]\nhost = "pi"\nprofile = "own.toml"\nidentity = "key"')
    entry, profile = load_inventory(tmp_path / "lab.toml")["Pi-1"]
    assert (entry.ssh().identity, profile.name) == (tmp_path / "key", "own")


def test_ci_emulates_both_cores():
    targets = load_inventory(HIL / "emulated.toml").values()
    assert [(entry.kind, profile.cpu.core) for entry, profile in targets] == [
        ("emulated", "cortex-a53"),
        ("emulated", "cortex-a72"),
    ]


@pytest.fixture
def local():
    if sys.platform != "linux":
        pytest.skip("hardware tests run on Linux")
    profile = replace(load_profile("pi4"), cpu=Cpu(), memory=Memory(limit_mib=48, needed_mib=1))
    with LocalTarget("here", profile) as target:
        yield target
    assert not Path(target.folder).exists()


def test_a_local_target_has_the_boards_cores_and_reports_failures(local):
    assert local.run("nproc") == b"1\n"
    local.write("a b/c", b"kept")
    assert (local.read("a b/c"), local.read("none")) == ("kept", "")
    with pytest.raises(TargetError, match="status 3:\nwhy"):
        local.run("echo why >&2; exit 3")


def test_ending_a_command_ends_what_it_started(local, tmp_path):
    with (tmp_path / "log").open("wb") as log:
        process = local.spawn("sleep 600 & echo $! > pid; wait", log)
    child = psutil.Process(int(until(lambda: local.read("pid"), "the child")))
    end(process)

    def gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(gone, "the child to end")


def test_a_local_process_is_killed_past_the_memory_limit(local, tmp_path):
    with (tmp_path / "log").open("ab") as log:
        process = local.spawn(
            f"""{local.python} -c 'import time; a = b"x" * (64 << 20); time.sleep(600)'""", log
        )
    assert process.wait(60) == 137
    assert "past the profile's limit" in (tmp_path / "log").read_text()


def test_the_report_shows_outcomes_and_figures_by_target(tmp_path):
    (tmp_path / "test_x.py").write_text("""
import pytest
@pytest.mark.parametrize("name", ["a53", "pi"])
def test_it_is_fast(name, record_property):
    record_property("target name", name)
    record_property("target hardware", "emulated processor")
    record_property("figure: step", f"3 ms on {name}")
    assert name == "pi", "<slow>"
""")
    flags = ["--junitxml=junit.xml", "-o", "junit_family=xunit1", "--disable-plugin-autoload"]
    subprocess.run([sys.executable, "-m", "pytest", *flags], cwd=tmp_path, capture_output=True)
    page = report.write_report(tmp_path / "junit.xml").read_text()
    assert "1 passed, 1 failed, 0 skipped" in page
    assert page.count("It is fast</th>") == 1
    assert page.index("3 ms on a53") < page.index("&lt;slow&gt;") < page.index("3 ms on pi")
    assert "No real board took part" in page
