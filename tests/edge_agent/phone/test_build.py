import json

import pytest

from edge_agent.phone import build
from fleet_core.errors import InputError


def test_the_lock_file_names_no_registry_and_pins_every_package():
    packages = json.loads((build.SOURCES / "package-lock.json").read_text())["packages"]
    assert all("resolved" not in one and (not name or one["integrity"]) for name, one in packages.items())


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="something other than the phone app"):
        build.build_app(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize("title", ["", " ", "x" * 41, "two\nlines"])
def test_a_title_must_fit_a_home_screen(tmp_path, title):
    with pytest.raises(InputError, match="--title"):
        build.build_app(tmp_path, title)


def test_without_node_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"Install Node\.js 20"):
        build.build_app(tmp_path / "app")


@pytest.mark.slow
def test_building_again_gives_the_same_files(node, tmp_path):
    assert build.build_app(tmp_path / "app") == build.build_app(tmp_path / "app")
    assert [file.name for file in tmp_path.iterdir()] == ["app"]
