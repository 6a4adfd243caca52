"""`wayside flash`, against a real coordinator, on small images."""

import errno
import json
import lzma
import shutil

import pytest
from typer.testing import CliRunner

from firmware_profiles import load_profile
from firmware_profiles.flash import card
from firmware_profiles.flash.partition import Mounted
from fleet_core.errors import InputError
from fleet_core.identity.enrolment import Token, fingerprint
from hwtests.boot.disk import BOOT_OFFSET, boot_partition, root_offset
from tests.firmware_profiles.cards import boot_files, disk_entry, make_bundle, make_image
from tests.live import LiveFleet
from wayside.cli.main import app

pytestmark = pytest.mark.skipif(not shutil.which("mcopy"), reason="no mtools: apt install mtools")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with LiveFleet(tmp_path_factory.mktemp("flash"), "bind=127.0.0.1", host="fleet.invalid") as live:
        for python in ("3.11", "3.13"):
            make_bundle(live.root, profile=load_profile("pi4"), python=python)
        yield live


@pytest.fixture
def flash(fleet, tmp_path, monkeypatch):
    """Runs the command in an empty folder. A refusal is raised, as `main` would catch it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("WAYSIDE_CACHE", str(tmp_path / "cache"))

    def run(*words, typed="", python="3.11"):
        given = ["--fleet", fleet.home.path, "--profile", "pi4", "--bundle"]
        given += [fleet.root / f"toy-aarch64-{python}.pyz", *words]
        done = CliRunner().invoke(app, ["flash", *map(str, given)], typed, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    return run


def mount(folder, files):
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def names(fleet):
    return {device.name for device in fleet.client.devices()}


def test_an_image_gets_its_kit_and_nothing_else_changes(fleet, flash, tmp_path):
    image, out = make_image(tmp_path / "os @@1.img"), tmp_path / "a b@@c/-rsu.img"
    before = image.read_bytes()
    (tmp_path / "userconf.txt").write_text("ann:hash")
    said = flash(image, "--name", "one", "--out", out, "--add", tmp_path / "userconf.txt")
    after, boot = out.read_bytes(), boot_partition(out.rename(out.with_name("plain")))
    assert image.read_bytes() == before and out.with_name("plain").stat().st_mode & 0o077 == 0
    assert after[:BOOT_OFFSET] == before[:BOOT_OFFSET] and after[root_offset(8) :] == before[root_offset(8) :]
    token = boot.read("wayside/token").decode().strip()
    assert Token.parse(token).authority_sha256 == fingerprint(boot.read("wayside/authority.pem").decode())
    assert boot.read("wayside/bundle.pyz") == (fleet.root / "toy-aarch64-3.11.pyz").read_bytes()
    assert boot.read("userconf.txt") == b"ann:hash" and b"systemd.run=" in boot.read("cmdline.txt")
    assert token not in said and fleet.client.device("one").state == "invited"
    assert [path.name for path in out.parent.iterdir()] == ["plain"]


@pytest.mark.parametrize("count", [3, pytest.param(200, marks=pytest.mark.slow)])
def test_a_list_gives_each_board_its_own_token(fleet, flash, tmp_path, count):
    packed, listing = tmp_path / "os.img.xz", tmp_path / "boards.csv"
    packed.write_bytes(
        lzma.compress(make_image(tmp_path / "os.img", boot_files("trixie")).read_bytes(), preset=0)
    )
    listing.write_text("name,district\n" + "".join(f"b{n},north\n" for n in range(count)))
    flash(packed, "--csv", listing, "--out", tmp_path / "cards", python="3.13")
    boots = [boot_partition(tmp_path / f"cards/b{n}.img") for n in range(count)]
    assert len({boot.read("wayside/token") for boot in boots}) == count
    assert json.loads(boots[2].read("wayside/kit.json"))["name"] == "b2"
    assert b"bootcmd" in boots[2].read("user-data") and fleet.client.device("b2").district == "north"


def cut_short(path):
    path.write_bytes(make_image(path).read_bytes()[:-1])


BAD_IMAGES = {
    "a 32-bit system": lambda path: make_image(path, boot_files() | {"kernel7l.img": b""}),
    "not Raspberry Pi OS": lambda path: make_image(
        path, {"config.txt": b"", "cmdline.txt": b"", "vmlinuz": b""}
    ),
    "not that of Bookworm or Trixie": lambda path: make_image(path, boot_files("bullseye")),
    "has 1 MiB free, and 3 are needed": lambda path: make_image(path, boot_mib=2),
    "--python 3.13": lambda path: make_image(path, boot_files("trixie")),
    "not a Raspberry Pi OS image": lambda path: path.write_text("<html>"),
    "cut short; its partitions": cut_short,
    "damaged or cut short": lambda path: path.write_bytes(lzma.compress(b"x")[:20]),
    "no such file": lambda path: None,
}


@pytest.mark.parametrize("words", BAD_IMAGES)
def test_a_bad_image_leaves_no_file_and_makes_no_token(fleet, flash, tmp_path, words):
    BAD_IMAGES[words](tmp_path / "os.img")
    with pytest.raises(InputError, match=words):
        flash(tmp_path / "os.img", "--name", "never", "--out", "out.img")
    assert not list((tmp_path / "work").iterdir()) and "never" not in names(fleet)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("--name never --out o --profile pi9", "unknown profile 'pi9'. Choose one of"),
        ("--name never --out o --profile rsu-x86", "not a Raspberry Pi's profile"),
        ("--csv ../twice.csv --out o", "line 3: never is also on line 2"),
        ("--name ../never --out o", "not a device name"),
        ("--name never --out ../os.img", "already exists"),
        ("--name never --out o --boot .", "or --boot DIR alone"),
        ("--name never --out o --settings ../typo.toml", "unknown setting"),
        ("--name never --out o --valid-days 0", "valid for more than 0"),
        ("--name never --out o --add ../absent", "absent: No such file"),
        ("--out o", "either --name"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(fleet, flash, tmp_path, given, words):
    (tmp_path / "os.img").write_text("mine")
    (tmp_path / "twice.csv").write_text("name\nnever\nnever\n")
    (tmp_path / "typo.toml").write_text("uplnk = false")
    with pytest.raises(InputError, match=words):
        flash(tmp_path / "os.img", *given.split())
    assert not list((tmp_path / "work").iterdir()) and "never" not in names(fleet)
    assert (tmp_path / "os.img").read_text() == "mine"


def test_a_mounted_card_is_not_given_a_second_boards_token(fleet, flash, tmp_path):
    boot, listing = mount(tmp_path / "bootfs", boot_files()), tmp_path / "boards.csv"
    listing.write_text("name\nm1\nm2\nm3\n")
    with pytest.raises(InputError, match="already flashed for 'm2'"):
        flash("--boot", boot, "--csv", listing, "--from", "m2", typed="\n\n")
    assert names(fleet) & {"m1", "m2", "m3"} == {"m2"} and (boot / "wayside/token").exists()


def test_a_mounted_card_that_fills_up_is_put_back(flash, tmp_path, monkeypatch):
    boot, write = mount(tmp_path / "bootfs", files := boot_files("trixie")), Mounted.write

    def filling(self, name, content):
        if name == "cmdline.txt":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, name, content)

    monkeypatch.setattr(Mounted, "write", filling)
    with pytest.raises(InputError, match="bootfs: No space left"):
        flash("--boot", boot, "--name", "full", python="3.13")
    assert {path.name: path.read_bytes() for path in boot.iterdir()} == files


def test_a_card_is_written_only_when_its_path_is_typed(fleet, flash, tmp_path, monkeypatch):
    image, disk = make_image(tmp_path / "os.img"), tmp_path / "sdb"
    entry = disk_entry(disk, 20 << 20)
    monkeypatch.setattr(card, "list_disks", lambda: [entry])
    for typed in ("yes\n", ""):
        with pytest.raises(InputError, match=r"nothing (more )?was written"):
            flash(image, "--name", "c1", "--device", disk, typed=typed)
    assert disk.read_bytes() == b"\xff" * (20 << 20) and "c1" not in names(fleet)
    flash(image, "--name", "c1", "--device", disk, typed=f"{disk}\n")
    assert Token.parse(boot_partition(disk).read("wayside/token").decode()).host == "fleet.invalid"
    assert not list((tmp_path / "cache/bundles").iterdir())
