"""Bundles, and the installer inside them."""

import hashlib
import json
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from msgspec.structs import replace

from firmware_profiles import load_profile
from firmware_profiles.bundle import wheels
from firmware_profiles.bundle.build import build_bundle
from firmware_profiles.bundle.kit import choose_bundle
from firmware_profiles.bundle.manifest import read_manifest
from fleet_core.errors import InputError
from tests.firmware_profiles.cards import HERE, PYTHON, TOY_AGENT, make_bundle


def install(bundle, slot):
    return subprocess.run([sys.executable, "-IS", bundle, slot], capture_output=True, text=True)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_a_slot_runs_from_any_path_after_a_move_and_holds_no_tests(tmp_path):
    extra = {
        "toy/tests/test_a.py": "",
        "toy/a.h": "",
        "toy-1.data/purelib/b.py": "",
        "toy-1.data/scripts/c": "",
    }
    assert install(make_bundle(tmp_path, TOY_AGENT | extra), tmp_path / "a").returncode == 0
    slot = (tmp_path / "a").rename(tmp_path / "it's $HOME `id`")
    assert output(slot / "bin/wayside", "a b", "$c") == "toy a b $c"
    assert (slot / "lib/edge_agent/daemon/footprint.py.compiled").exists()
    assert {path.name for path in (slot / "lib").iterdir()} == {"wayside", "edge_agent", "b.py"}
    assert json.loads((slot / "bundle.json").read_text())["version"] == "1"


def test_a_library_still_loads_once_its_symbols_are_dropped(tmp_path):
    import _cffi_backend

    library = Path(_cffi_backend.__file__)
    padded = library.read_bytes() + bytes(1000)
    assert install(make_bundle(tmp_path, TOY_AGENT | {library.name: padded}), tmp_path / "a").returncode == 0
    assert (tmp_path / "a/lib" / library.name).stat().st_size <= len(padded) - 1000
    code = "import _cffi_backend as c; print(c.__file__, c.sizeof(c.new_primitive_type('int32_t')))"
    assert output(tmp_path / "a/bin/python", "-c", code) == f"{tmp_path / 'a/lib' / library.name} 4"


def test_a_failed_install_is_not_marked_whole_and_does_not_block_the_next(tmp_path):
    broken = TOY_AGENT | {"edge_agent/daemon/agent.py": "1 / 0", "stale.py": ""}
    done = install(make_bundle(tmp_path, broken), tmp_path / "a")
    assert done.returncode == 2 and not (tmp_path / "a/bundle.json").exists()
    assert install(make_bundle(tmp_path), tmp_path / "a").returncode == 0
    assert not (tmp_path / "a/lib/stale.py").exists()


OTHER = replace(HERE, architecture="x86_64" if HERE.architecture == "aarch64" else "aarch64")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"profile": OTHER}, f"is for {OTHER.architecture}"),
        ({"python": "3.9"}, f"--python {PYTHON}"),
        ({"tag": "cp311-abi3-manylinux_2_999_x86_64"}, "glibc 2.999"),
        ({"files": {"../outside.py": ""}}, "outside its wheel"),
    ],
)
def test_an_unsuitable_bundle_is_refused_in_one_line(tmp_path, given, words):
    done = install(make_bundle(tmp_path, **given), tmp_path / "a")
    assert done.returncode == 2 and words in done.stderr and done.stderr.count("\n") == 1
    assert not list(tmp_path.rglob("outside.py"))


def test_a_damaged_bundle_leaves_the_slot_as_it_was(tmp_path):
    bundle = make_bundle(tmp_path)
    install(bundle, tmp_path / "a")
    bundle.write_bytes(bundle.read_bytes().replace(b"# the launcher", b"# the lunchbox"))
    done = install(bundle, tmp_path / "a")
    assert done.returncode == 2 and "damaged" in done.stderr
    assert (tmp_path / "a/bundle.json").exists() and output(tmp_path / "a/bin/wayside") == "toy"


def test_a_folder_of_other_files_is_never_cleared(tmp_path):
    (tmp_path / "usr/lib").mkdir(parents=True)
    assert "Give an empty folder" in install(make_bundle(tmp_path), tmp_path / "usr").stderr
    assert (tmp_path / "usr/lib").exists()


def test_pins_are_the_installed_versions_of_what_a_device_needs():
    pins = wheels.pinned_versions("aarch64", "3.13")
    assert all(pins[name] == metadata.version(name) for name in ("numba", "llvmlite", "onnxruntime", "cffi"))
    assert not {"torch", "starlette", "colorama", "pytest", "wayside"} & set(pins)


def test_cached_wheels_need_no_pip_and_give_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("WAYSIDE_CACHE", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setattr(wheels, "PACKAGES", ("firmware_profiles",))
    monkeypatch.setattr("firmware_profiles.bundle.build.pinned_versions", lambda *_: {"toy-part": "1.0"})
    with pytest.raises(InputError, match=r"pip could not fetch.*toy-part"):
        build_bundle(load_profile("pi4"), "3.13", tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
    wheel = tmp_path / "bundles/wheels-aarch64-3.13/toy_part-1.0-py3-none-any.whl"
    zipfile.ZipFile(wheel, "w").close()
    first, second = (build_bundle(load_profile("pi4"), "3.13", tmp_path / out, "2.0") for out in "ab")
    assert first.name == "wayside-2.0-pi4-py3.13.pyz" and first.read_bytes() == second.read_bytes()
    assert read_manifest(first).wheels[0].sha256 == hashlib.sha256(wheel.read_bytes()).hexdigest()


def test_a_given_bundle_must_be_one_and_suit_the_board(tmp_path):
    with pytest.raises(InputError, match=r"wayside bundle pi4 --python 3\.13"):
        choose_bundle(HERE, "3.13", make_bundle(tmp_path, python="3.11"))
    with pytest.raises(InputError, match="not a bundle"):
        choose_bundle(HERE, "3.13", Path(__file__))
