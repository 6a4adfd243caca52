import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import Demand, Manifest, Port, Span


@pytest.fixture(scope="session")
def artifact():
    """A small artifact made with the onnx package, not with the exporter."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
    ones = numpy_helper.from_array(np.ones(2, np.float32), "ones")
    graph = helper.make_graph([helper.make_node("Add", ["x", "ones"], ["y"])], "g", [x], [y], [ones])
    model = helper.make_model(graph).SerializeToString()
    manifest = Manifest(
        name="tiny",
        task="traffic",
        settings={"sensors": 3, "scale": 2.0, "unit": "mph"},
        spans=(Span("head", 0, (2, 500)), Span("embedding", 1000, (3,), shared=False)),
        inputs=(Port("x", "float32", (2,)),),
        targets=(Port("y", "int64", ()),),
        output=Port("prediction", "float32", (2,)),
        memory_bytes=Demand(50_000, 100),
    )
    weights = np.random.default_rng(0).standard_normal(1003, np.float32)
    return Artifact(manifest, {"step": model, "infer": model, "clipped": model}, weights)
