import contextlib
import lzma
import tracemalloc
from dataclasses import replace

import msgspec
import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from fleet_core.artifact.bundle import pack_artifact, unpack_artifact
from fleet_core.artifact.manifest import Span
from fleet_core.artifact.screening import screen_graph
from fleet_core.errors import ProtocolError

LIMIT = 1 << 20
EDITS = st.lists(
    st.tuples(st.integers(0, 1 << 16), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3
)


def mutated(data, edits):
    for place, removed, added in edits:
        place %= len(data)
        data = data[:place] + added + data[place + removed :]
    return data


def external():
    tensor = TensorProto(name="t", data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor


def graph(*nodes, **parts):
    return helper.make_graph(nodes, "g", [], [], **parts)


def branch(inner):
    return graph(helper.make_node("If", ["c"], [], then_branch=inner))


def nested(depth):
    return branch(nested(depth - 1)) if depth else graph()


def test_personal_weights_travel_and_shared_ones_do_not(artifact):
    packed = pack_artifact(artifact)
    unpacked = unpack_artifact(packed, LIMIT)
    assert (unpacked.manifest, unpacked.graphs) == (artifact.manifest, artifact.graphs)
    np.testing.assert_array_equal(unpacked.weights, [*[0] * 1000, *artifact.weights[1000:]])
    assert len(packed) < 600


CUSTOM = helper.make_node("Run", [], [], domain="com.example")
CODE_IN_DISGUISE = [
    (helper.make_model(graph(CUSTOM)), "custom operator domain"),
    (helper.make_model(branch(graph(CUSTOM))), "custom operator domain"),
    (helper.make_model(graph(), opset_imports=[helper.make_opsetid("com.microsoft", 1)]), "custom operator"),
    (helper.make_model(graph(), functions=[onnx.FunctionProto(name="f")]), "custom operators"),
    (helper.make_model(graph(initializer=[external()])), "external data"),
    (helper.make_model(branch(branch(graph(initializer=[external()])))), "external data"),
    (helper.make_model(graph(helper.make_node("Constant", [], [], value=external()))), "external data"),
    (helper.make_model(graph(helper.make_node("Constant", [], [], value=[external()]))), "unknown field"),
    (
        helper.make_model(graph(sparse_initializer=[onnx.SparseTensorProto(values=external())])),
        "unknown field",
    ),
    (helper.make_model(branch(graph(helper.make_node("Loop", [], [])))), "never end"),
    (helper.make_model(nested(8)), "nested too deeply"),
]


@pytest.mark.parametrize(("model", "reason"), CODE_IN_DISGUISE, ids=[case[1] for case in CODE_IN_DISGUISE])
def test_a_graph_that_is_more_than_data_is_refused(artifact, model, reason):
    packed = pack_artifact(replace(artifact, graphs={**artifact.graphs, "infer": model.SerializeToString()}))
    with pytest.raises(ProtocolError, match=f"infer graph.*{reason}"):
        unpack_artifact(packed, LIMIT)


def test_an_artifact_that_needs_more_memory_than_the_limit_is_refused(artifact):
    unpack_artifact(pack_artifact(artifact), 50_100)
    with pytest.raises(ProtocolError, match="needs 50,100 bytes"):
        unpack_artifact(pack_artifact(artifact), 50_099)


def test_huge_claims_are_refused_before_memory_is_taken(artifact):
    manifest = msgspec.structs.replace(artifact.manifest, spans=(Span("head", 0, (1 << 30, 1 << 30)),))
    huge_weights = msgspec.msgpack.encode([msgspec.json.encode(manifest), artifact.graphs, b""])
    bundles = [lzma.compress(plain, preset=0) for plain in (huge_weights, bytes(30 << 20))]
    tracemalloc.start()
    try:
        for bundle, reason in zip(bundles, ("bytes of memory", "unpacks to more"), strict=True):
            with pytest.raises(ProtocolError, match=reason):
                unpack_artifact(bundle, LIMIT)
        assert tracemalloc.get_traced_memory()[1] < 4 * LIMIT
    finally:
        tracemalloc.stop()


def test_weights_that_are_not_finite_are_refused(artifact):
    with pytest.raises(ProtocolError, match="not finite"):
        unpack_artifact(pack_artifact(replace(artifact, weights=artifact.weights * np.nan)), LIMIT)


def test_every_truncation_and_any_tail_is_refused(artifact):
    packed = pack_artifact(artifact)
    for damaged in (*(packed[:length] for length in range(len(packed))), packed + b"\0"):
        with pytest.raises(ProtocolError):
            unpack_artifact(damaged, LIMIT)


@settings(max_examples=400)
@given(edits=EDITS, inside=st.booleans())
def test_a_mutated_bundle_unpacks_or_is_refused(artifact, edits, inside):
    packed = pack_artifact(artifact)
    data = (
        lzma.compress(mutated(lzma.decompress(packed), edits), preset=0) if inside else mutated(packed, edits)
    )
    with contextlib.suppress(ProtocolError):
        unpacked = unpack_artifact(data, LIMIT)
        assert np.isfinite(unpacked.weights).all()


def is_plain(inner):
    """The slow, obvious screen, on what protobuf itself parsed."""
    attributes = [attribute for node in inner.node for attribute in node.attribute]
    tensors = [*inner.initializer, *(attribute.t for attribute in attributes)]
    return (
        all(node.domain in ("", "ai.onnx") for node in inner.node)
        and not any(tensor.external_data or tensor.data_location for tensor in tensors)
        and all(is_plain(attribute.g) for attribute in attributes if attribute.HasField("g"))
    )


@settings(max_examples=600)
@given(case=st.sampled_from(CODE_IN_DISGUISE[:7]), edits=EDITS)
def test_the_screen_admits_nothing_that_protobuf_reads_as_code(case, edits):
    data = mutated(case[0].SerializeToString(), edits)
    try:
        screen_graph(data)
    except ValueError:
        return
    with contextlib.suppress(DecodeError):
        assert is_plain(onnx.load_from_string(data).graph)
