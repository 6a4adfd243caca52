"""Runs the finished graphs beside PyTorch, and refuses an artifact that disagrees with it.

The trials use weights, examples and batch sizes that the traces never saw, so whatever a trace wrongly took
for a constant shows up here.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import Port
from fleet_core.artifact.runtime import RUNTIME_ERRORS, Session, open_session
from model_export.exporter.subject import Subject
from model_export.exporter.tracing import DRAW_LEVELS, LightMode, keep_threshold

TOLERANCE = 2e-3  # of a tensor's norm; float32 sums in another order stay well below it
_BATCH_SIZES = (6, 1)
_SGD_RATE = 4096.0  # so large that the gradient can be read back from the weights without rounding

aten = torch.ops.aten


def check_artifact(subject: Subject, artifact: Artifact) -> None:
    try:
        sessions = {name: open_session(graph) for name, graph in artifact.graphs.items()}
        for size in _BATCH_SIZES:
            trial = _Trial(subject, artifact, size)
            if trial.is_defined():
                trial.check_step(sessions["step"])
                trial.check_inference(sessions["infer"])
                if size == 1 and "clipped" in sessions:
                    trial.check_clipped(sessions["clipped"])
            elif size > 1:
                raise subject.refusal(
                    "its loss or gradient on the example batch is not finite. Give real examples"
                )
    except RUNTIME_ERRORS as error:
        raise subject.refusal(
            f"onnxruntime cannot run it. Keep to float32 and int64 tensors: {error}"
        ) from None


class _Trial:
    def __init__(self, subject: Subject, artifact: Artifact, size: int) -> None:
        rng = np.random.default_rng(size)
        self.subject, self.manifest = subject, artifact.manifest
        # A layer that starts at zero would hide every gradient behind it.
        self.weights: Floats = artifact.weights + rng.normal(0, 0.02, artifact.weights.size).astype(
            np.float32
        )
        self.batch = subject.batch(size, start=1)
        self.draws = rng.integers(DRAW_LEVELS, size=(1, self.manifest.draws.at(size)), dtype=np.uint16)
        self.parameters = {
            name: one.requires_grad_() for name, one in subject.parameters(self.weights).items()
        }

    def is_defined(self) -> bool:
        """Asks autograd for its answer. It may have none for a lone example, as with batch statistics."""
        try:
            with _Replay(self.draws[0]):
                loss = self.subject.loss(self.parameters, [tensor.clone() for tensor in self.batch])
            gradients = torch.autograd.grad(loss, list(self.parameters.values()), materialize_grads=True)
        except (ValueError, RuntimeError, IndexError):
            if len(self.batch[0]) > 1:
                raise
            return False
        self.loss = loss.detach().numpy()
        self.gradient = np.concatenate([one.to_dense().numpy().ravel() for one in gradients])
        return bool(np.isfinite(self.loss) and np.isfinite(self.gradient).all())

    def check_step(self, session: Session) -> None:
        feeds = self._rows() | {
            "learning_rate": np.array(_SGD_RATE, np.float32),
            "step_numbers": np.ones(1),
            "anchor": self.weights[: self.manifest.shared],
            "proximal": np.zeros(0, np.float32),
        }
        if self.manifest.optimizer == "adam":
            zeros = np.zeros_like(self.weights)
            _, gradient, _, losses = session.run(
                None, feeds | {"first_moment": zeros, "second_moment": zeros}
            )
        else:
            moved, losses = session.run(None, feeds)
            gradient = (self.weights * (1 - _SGD_RATE * self.manifest.weight_decay) - moved) / _SGD_RATE
        self._compare("the loss", losses[0], self.loss, 1e-5)
        slack = 1e-5 * float(np.linalg.norm(self.gradient)) + 1e-8  # some gradients are zero but for rounding
        for span in self.manifest.spans:
            self._compare(
                f"the gradient of {span.name!r}", gradient[span.place], self.gradient[span.place], slack
            )

    def check_inference(self, session: Session) -> None:
        (prediction,) = session.run(None, self._feeds(self.manifest.inputs))
        expected = self.subject.predict(self.parameters, [one.clone() for one in self.batch]).detach().numpy()
        self._compare("the prediction", prediction.ravel(), expected.ravel(), 1e-6)

    def check_clipped(self, session: Session) -> None:
        shared = self.gradient[: self.manifest.shared]
        clip = np.array(np.linalg.norm(shared) / 2 or 1, np.float32)
        (clipped,) = session.run(None, self._rows() | {"clip": clip})
        self._compare("the clipped gradient", clipped, shared / 2, 1e-8)

    def _feeds(self, ports: Sequence[Port]) -> dict[str, NDArray[Any]]:
        arrays = {port.feed: tensor.numpy() for port, tensor in zip(ports, self.batch, strict=False)}
        return arrays | {"weights": self.weights}

    def _rows(self) -> dict[str, NDArray[Any]]:
        rows = {name: array[None] for name, array in self._feeds(self.manifest.ports).items()}
        return rows | {"weights": self.weights} | ({"draws": self.draws} if self.draws.size else {})

    def _compare(self, what: str, ours: NDArray[Any], expected: NDArray[Any], slack: float) -> None:
        finite = np.isfinite(expected)  # a score may be minus infinity, for a choice that is ruled out
        if ours.shape == expected.shape and np.array_equal(ours[~finite], expected[~finite], equal_nan=True):
            error, scale = np.linalg.norm(ours[finite] - expected[finite]), np.linalg.norm(expected[finite])
            if error <= TOLERANCE * scale + slack:
                return
        raise self.subject.refusal(
            f"{what} differs from PyTorch's on a batch of {len(self.batch[0])}. Look for values that leave "
            "PyTorch (.numpy(), .tolist()), for Python's own random numbers, and for branches on the batch size"
        )


class _Replay(LightMode):
    """Gives PyTorch the same random numbers as the graph."""

    def __init__(self, draws: NDArray[np.uint16]) -> None:
        super().__init__()
        self._left = torch.from_numpy(draws.astype(np.float32))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        if func in (aten.bernoulli_.float, aten.bernoulli.p):
            out.copy_(self._take(out) < keep_threshold(args[1] if len(args) > 1 else 0.5))
        elif func in (aten.rand.default, aten.rand_like.default):
            out.copy_((self._take(out) + 0.5) / DRAW_LEVELS)
        return out

    def _take(self, like: Tensor) -> Tensor:
        taken, self._left = self._left[: like.numel()], self._left[like.numel() :]
        return taken.view(like.shape)
