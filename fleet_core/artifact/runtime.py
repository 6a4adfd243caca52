"""The one place that loads onnxruntime, so that its telemetry is always off first."""

import os
from collections.abc import Mapping
from typing import Any, Protocol

from numpy.typing import NDArray

# The library reads this as it loads; its own call to disable telemetry comes too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as _native

# onnxruntime's exceptions share no base class of their own.
RUNTIME_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    ValueError,
    *(kind for kind in vars(_native).values() if isinstance(kind, type) and issubclass(kind, Exception)),
)

# The length of the step graph's `proximal` input, 0 or 1. Once it is fixed, the branch on it folds away.
PROXIMAL_AXIS = "proximal_terms"


class Session(Protocol):
    def run(self, names: None, feeds: Mapping[str, NDArray[Any]], /) -> list[NDArray[Any]]:
        """Every output, in order. Safe to call from several threads; releases the GIL."""


def open_session(graph: bytes, threads: int = 1, proximal: bool = False) -> Session:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures arrive as exceptions
    # The next level only re-lays convolutions whose weights are constant, and ours are inputs.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.add_free_dimension_override_by_name(PROXIMAL_AXIS, int(proximal))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without this, bytes that were screened as ONNX could be taken for onnxruntime's own format.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    session: Session = onnxruntime.InferenceSession(
        graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
    return session
