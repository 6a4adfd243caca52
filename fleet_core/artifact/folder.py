"""An artifact in memory, and as a folder of files."""

import hashlib
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from fleet_core.arrays import Floats
from fleet_core.artifact.manifest import GraphName, Manifest, parse_manifest
from fleet_core.artifact.screening import screen_graph
from fleet_core.errors import InputError

MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.f32"
_OPTIONAL_GRAPHS = ("clipped.onnx", "update.onnx", "stage[0-9]*-*.onnx")


@dataclass(frozen=True, eq=False)
class Artifact:
    manifest: Manifest
    graphs: Mapping[GraphName, bytes]  # ONNX files: "step", "infer", any stages and, on request, "clipped"
    weights: Floats  # (manifest.size,)

    def __post_init__(self) -> None:
        if self.weights.shape != (self.manifest.size,):
            raise ValueError(f"it has {self.weights.size} weights, and its manifest {self.manifest.size}")
        if not {"step", "infer"} <= self.graphs.keys():
            raise ValueError("it lacks the step graph or the inference graph")
        if odd := (self.graphs.keys() - {"clipped"}) ^ set(self.manifest.graph_names):
            raise ValueError(f"its graphs and its manifest disagree on {min(odd)[:40]!r}")


def screen_artifact(artifact: Artifact) -> Artifact:
    """Returns an artifact that came from outside, or raises ValueError if it is unfit to run."""
    if not np.isfinite(artifact.weights).all():
        raise ValueError("some weights are not finite")
    for name, graph in artifact.graphs.items():
        try:
            screen_graph(graph)
        except ValueError as error:
            raise ValueError(f"the {name} graph is refused: {error}") from None
    return artifact


def save_artifact(artifact: Artifact, folder: Path) -> None:
    """Writes the folder. An earlier artifact there is replaced only once every new file is on disk."""
    files = {f"{name}.onnx": graph for name, graph in artifact.graphs.items()}
    files[WEIGHTS_FILE] = artifact.weights.astype("<f4").tobytes()
    hashes = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
    manifest = msgspec.structs.replace(artifact.manifest, files=hashes)
    files[MANIFEST_FILE] = msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
    drafts = {file: folder / f".{file}.{secrets.token_hex(4)}" for file in files}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for file, draft in drafts.items():
                with draft.open("wb") as stream:
                    stream.write(files[file])
                    stream.flush()
                    os.fsync(stream.fileno())
            for file, draft in drafts.items():
                draft.replace(folder / file)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
        for stale in [path for kind in _OPTIONAL_GRAPHS for path in folder.glob(kind)]:
            if stale.name not in files:
                stale.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror}). Choose another folder") from None


def load_artifact(folder: Path) -> Artifact:
    try:
        manifest = parse_manifest((folder / MANIFEST_FILE).read_bytes())
        weights = np.frombuffer(_read(folder, WEIGHTS_FILE, manifest), "<f4").astype(np.float32)
        graphs = {
            name: _read(folder, f"{name}.onnx", manifest)
            for name in (*manifest.graph_names, "clipped")
            if f"{name}.onnx" in manifest.files
        }
        return screen_artifact(Artifact(msgspec.structs.replace(manifest, files={}), graphs, weights))
    except OSError as error:
        raise InputError(
            f"{error.filename}: {error.strerror}. Give a folder that `wayside export` wrote"
        ) from None
    except ValueError as error:
        raise InputError(f"{folder}: cannot load this artifact: {error}. Copy or export it again") from None


def _read(folder: Path, file: str, manifest: Manifest) -> bytes:
    content = (folder / file).read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest.files.get(file):
        raise ValueError(f"{file} does not match its hash in {MANIFEST_FILE}")
    return content
