import sys

import pytest

from fleet_core.artifact.folder import load_artifact
from fleet_core.errors import InputError
from model_export.classic.bridge import classic_python
from wayside.cli.main import main


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Runs `wayside export ... --out tmp_path/out`, and gives its exit status."""
    monkeypatch.setenv("WAYSIDE_CACHE", str(tmp_path / "cache"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["wayside", "export", *arguments, "--out", str(tmp_path / "out")])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run


def test_export_writes_an_artifact_that_a_failed_export_leaves_whole(export, tmp_path, capsys):
    assert export("traffic-linear", "--per-example", "--sensors", "3") == 0
    assert export("traffic-lineer") == 2
    assert "Choose traffic-linear" in capsys.readouterr().err
    artifact = load_artifact(tmp_path / "out")
    assert set(artifact.graphs) == {"step", "infer", "clipped"}
    assert artifact.manifest.settings["sensors"] == 3


def test_export_adds_the_classic_set_on_request(export, tmp_path):
    try:
        classic_python()
    except InputError as absent:
        pytest.skip(str(absent))
    assert export("traffic-linear", "--classic") == 0
    written = {file.name for file in (tmp_path / "out" / "classic").iterdir()}
    assert written == {"training_model.onnx", "eval_model.onnx", "optimizer_model.onnx", "checkpoint"}
