import json
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet_core.artifact.folder import load_artifact, save_artifact
from fleet_core.errors import InputError


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_an_artifact_comes_back_as_it_was_saved(artifact, tmp_path):
    save_artifact(artifact, tmp_path / "new" / "folder")
    loaded = load_artifact(tmp_path / "new" / "folder")
    assert (loaded.manifest, loaded.graphs) == (artifact.manifest, artifact.graphs)
    assert (loaded.manifest.shared, loaded.manifest.size) == (1000, 1003)
    np.testing.assert_array_equal(loaded.weights, artifact.weights)


def test_saving_again_replaces_the_artifact_and_nothing_else(artifact, tmp_path):
    save_artifact(artifact, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    graphs = {name: artifact.graphs[name] for name in ("step", "infer")}
    save_artifact(replace(artifact, graphs=graphs, weights=artifact.weights * 2), tmp_path)
    np.testing.assert_array_equal(load_artifact(tmp_path).weights, artifact.weights * 2)
    names = {file.name for file in tmp_path.iterdir()}
    assert names == {"manifest.json", "step.onnx", "infer.onnx", "weights.f32", "notes.txt"}


def test_a_full_disk_leaves_the_earlier_artifact_whole(artifact, tmp_path, monkeypatch):
    save_artifact(artifact, tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    graphs = {name: artifact.graphs[name] for name in ("step", "infer")}
    with pytest.raises(InputError, match="No space left"):
        save_artifact(replace(artifact, graphs=graphs, weights=artifact.weights * 2), tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("file", ["manifest.json", "step.onnx", "clipped.onnx", "weights.f32"])
def test_a_damaged_or_missing_file_is_named(artifact, tmp_path, file):
    save_artifact(artifact, tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-4] + b"oops")
    with pytest.raises(InputError, match=file.partition(".")[0]):
        load_artifact(tmp_path)
    (tmp_path / file).unlink()
    with pytest.raises(InputError, match=file):
        load_artifact(tmp_path)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda manifest: manifest.update(format=3, spans="new"), "format 3.*upgrade"),
        (lambda manifest: manifest["spans"][1].update(offset=999), "starts at 999"),
        (lambda manifest: manifest["spans"][1].update(shape=[4]), "1003 weights"),
        (lambda manifest: manifest["spans"][1].update(name="head"), "distinct names"),
        (lambda manifest: [s.update(shared=not s["shared"]) for s in manifest["spans"]], "before personal"),
        (lambda manifest: manifest["inputs"][0].update(dtype="object"), "dtype"),
        (lambda manifest: manifest["files"].pop("step.onnx"), "lacks the step graph"),
    ],
)
def test_an_inconsistent_manifest_is_refused(artifact, tmp_path, change, reason):
    save_artifact(artifact, tmp_path)
    edit_manifest(tmp_path, change)
    with pytest.raises(InputError, match=reason):
        load_artifact(tmp_path)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)


@given(data=st.data(), value=JSON)
def test_any_value_anywhere_in_the_manifest_loads_or_is_refused(artifact, tmp_path_factory, data, value):
    def change(manifest):
        table = data.draw(
            st.sampled_from([manifest, *manifest["spans"], *manifest["inputs"], manifest["draws"]])
        )
        table[data.draw(st.sampled_from(sorted(table)))] = value

    folder = tmp_path_factory.mktemp("fuzz")
    save_artifact(artifact, folder)
    edit_manifest(folder, change)
    try:
        loaded = load_artifact(folder)
    except InputError:
        return
    assert loaded.manifest.size == 1003
