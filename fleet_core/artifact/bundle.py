"""An artifact on the wire: one xz stream, without the shared weights, which travel with each round."""

import lzma

import msgspec
import numpy as np

from fleet_core.artifact.folder import Artifact, screen_artifact
from fleet_core.artifact.manifest import GraphName, parse_manifest
from fleet_core.errors import ProtocolError

MAX_UNPACKED_BYTES = 64 << 20
_WINDOW_BYTES = 1 << 20
_DECODER_BYTES = 4 * _WINDOW_BYTES
_BYTES_PER_WEIGHT = 16  # the weight, its gradient and two moments: a floor under what the manifest declares
_LEAST_BATCH = 1


class _Bundle(msgspec.Struct, frozen=True, array_like=True):
    manifest: bytes
    graphs: dict[GraphName, bytes]
    personal: bytes


def pack_artifact(artifact: Artifact) -> bytes:
    personal = artifact.weights[artifact.manifest.shared :].astype("<f4").tobytes()
    bundle = _Bundle(msgspec.json.encode(artifact.manifest), dict(artifact.graphs), personal)
    # Protobuf has no alignment, so the position bits that xz assumes by default only cost bytes.
    codec = {"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": _WINDOW_BYTES, "pb": 0, "lc": 2}
    return lzma.compress(msgspec.msgpack.encode(bundle), check=lzma.CHECK_CRC32, filters=[codec])


def unpack_artifact(data: bytes, memory_limit_bytes: int) -> Artifact:
    """The artifact, with zeros for its shared weights. Sizes are checked before anything is allocated."""
    try:
        bundle = msgspec.msgpack.decode(_inflate(data, memory_limit_bytes), type=_Bundle)
        manifest = parse_manifest(bundle.manifest)
        needed = max(manifest.memory_bytes.at(_LEAST_BATCH), _BYTES_PER_WEIGHT * manifest.size)
        if needed > memory_limit_bytes:
            raise ValueError(f"it needs {needed:,} bytes of memory, and the limit is {memory_limit_bytes:,}")
        weights = np.concatenate(
            [np.zeros(manifest.shared, np.float32), np.frombuffer(bundle.personal, "<f4")]
        )
        return screen_artifact(Artifact(manifest, bundle.graphs, weights))
    except (ValueError, lzma.LZMAError, msgspec.DecodeError, RecursionError) as error:
        raise ProtocolError(f"artifact refused: {error}") from None


def _inflate(data: bytes, memory_limit_bytes: int) -> bytes:
    limit = max(0, min(MAX_UNPACKED_BYTES, memory_limit_bytes))
    decoder = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_DECODER_BYTES)
    plain = decoder.decompress(data, max_length=limit + 1)
    if len(plain) > limit:
        raise ValueError(f"it unpacks to more than the limit of {limit:,} bytes")
    if not decoder.eof or decoder.unused_data:
        raise ValueError("it is cut short, or has bytes after its end")
    return plain
