"""Runs the finished graphs beside PyTorch, and refuses an artifact that disagrees with it.

The trials use weights, examples and batch sizes that the traces never saw, so whatever a trace wrongly took
for a constant shows up here.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fleet_core.arrays import Floats
from fleet_core.artifact.folder import Artifact
from fleet_core.artifact.manifest import GraphName, Port
from fleet_core.artifact.passes import Walk, alone
from fleet_core.artifact.runtime import RUNTIME_ERRORS, Session, open_session
from fleet_core.errors import InputError
from model_export.exporter.decompositions import normal_like
from model_export.exporter.subject import Subject
from model_export.exporter.tracing import DRAW_LEVELS, LightMode, keep_threshold

TOLERANCE = 2e-3  # of a tensor's norm; float32 sums in another order stay well below it
_LARGEST_BATCH = 256
_SGD_RATE = 4096.0  # so large that the gradient can be read back from the weights without rounding
_ADVICE = (
    "Look for values that leave PyTorch (.numpy(), .tolist()), for Python's own random numbers, "
    "and for branches on the batch size"
)

aten = torch.ops.aten


def check_artifact(subject: Subject, artifact: Artifact) -> None:
    try:
        sessions = {name: open_session(graph) for name, graph in artifact.graphs.items()}
        for size in dict.fromkeys((6, 1, min(subject.example_count, _LARGEST_BATCH))):
            # Rounding can put a unit on the other side of a ReLU's kink. A real fault fails both times.
            try:
                _Trial(subject, artifact, size, seed=0).check(sessions)
            except InputError:
                _Trial(subject, artifact, size, seed=1).check(sessions)
    except RUNTIME_ERRORS as error:
        raise subject.refusal(
            f"its graphs fail their trial. Keep to float32 and int64 tensors: {error}"
        ) from None


def clips_alike(subject: Subject, graph: bytes, reference: bytes) -> bool:
    """Whether two per-example graphs agree on a batch in which every gradient is clipped."""
    feeds = {
        port.feed: one[:, None].numpy() for port, one in zip(subject.ports, subject.batch(7), strict=True)
    }
    feeds |= {"weights": _perturbed(subject.weights, np.random.default_rng(0)), "clip": np.array(1e-6, "f4")}
    try:
        (found,), (expected,) = (open_session(one).run(None, feeds) for one in (graph, reference))
    except RUNTIME_ERRORS:
        return False
    return _agree(found, expected, 0)


def check_gradient(subject: Subject, ours: Floats, expected: Floats, advice: str) -> None:
    """Compares span by span, so that a small parameter cannot hide behind a large one."""
    slack = 1e-5 * float(np.linalg.norm(expected)) + 1e-8  # some gradients are zero but for rounding
    for span in subject.spans:
        if not _agree(ours[span.place], expected[span.place], slack):
            raise subject.refusal(f"the gradient of {span.name!r} differs from PyTorch's. {advice}")


class _Trial:
    def __init__(self, subject: Subject, artifact: Artifact, size: int, seed: int) -> None:
        rng = np.random.default_rng([size, seed])
        self.subject, self.manifest = subject, artifact.manifest
        self.weights = _perturbed(artifact.weights, rng)
        self.batch = subject.batch(size, start=1 + seed)
        self.draws = rng.integers(DRAW_LEVELS, size=(1, self.manifest.draws.at(size)), dtype=np.uint16)
        self.parameters = {
            name: one.requires_grad_() for name, one in subject.parameters(self.weights).items()
        }

    def check(self, sessions: Mapping[GraphName, Session]) -> None:
        lone = len(self.batch[0]) == 1
        if not self._ask_autograd():
            if lone and "clipped" not in sessions:
                return
            raise self.subject.refusal(
                f"its loss or gradient is not finite on a batch of {len(self.batch[0])}. Give real examples"
            )
        self._check_step(sessions["step"])
        self._check_inference(sessions["infer"])
        if self.manifest.staging:
            self._check_stages(sessions)
        if lone and "clipped" in sessions:
            self._check_clipped(sessions["clipped"])

    def _ask_autograd(self) -> bool:
        """False if it has no answer, as for a lone example under batch statistics or an ignored class."""
        try:
            with _Replay(self.draws[0]):
                loss = self.subject.loss(self.parameters, [tensor.clone() for tensor in self.batch])
            gradients = torch.autograd.grad(loss, list(self.parameters.values()), materialize_grads=True)
        except (ValueError, RuntimeError, IndexError):
            if len(self.batch[0]) > 1:
                raise
            return False
        self.loss = loss.detach().numpy()
        self.gradient = np.concatenate([one.numpy().ravel() for one in gradients])
        return bool(np.isfinite(self.loss) and np.isfinite(self.gradient).all())

    def _check_step(self, session: Session) -> None:
        feeds: dict[str, NDArray[Any]] = self._rows() | {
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
        check_gradient(self.subject, gradient, self.gradient, _ADVICE)

    def _check_inference(self, session: Session) -> None:
        (prediction,) = session.run(None, self._feeds(self.manifest.inputs))
        expected = self.subject.predict(self.parameters, [one.clone() for one in self.batch]).detach().numpy()
        self._compare("the prediction", prediction.ravel(), expected.ravel(), 1e-6)

    def _check_stages(self, sessions: Mapping[GraphName, Session]) -> None:
        """A group of one takes every stage forward and back."""
        walk = Walk(self.manifest, lambda name, feeds: sessions[name].run(None, feeds), alone, True, True)
        batch = {port.name: one.numpy() for port, one in zip(self.manifest.ports, self.batch, strict=True)}
        tape = walk.forward(self.weights, batch, len(self.batch[0]), self.draws[0])
        self._compare("the loss in stages", np.array(walk.loss(tape), np.float32), self.loss, 1e-5)
        check_gradient(self.subject, walk.backward(tape, gain=1), self.gradient, _ADVICE)
        prediction = walk.forward(self.weights, batch, tape.size, None).values[walk.staging.prediction]
        (expected,) = sessions["infer"].run(None, self._feeds(self.manifest.inputs))
        self._compare("the prediction in stages", prediction.ravel(), expected.ravel(), 1e-6)

    def _check_clipped(self, session: Session) -> None:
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
        if not _agree(ours, expected, slack):
            raise self.subject.refusal(f"{what} differs from PyTorch's. {_ADVICE}")


def _perturbed(weights: Floats, rng: np.random.Generator) -> Floats:
    """A layer that starts at zero would hide every gradient behind it. Other weights keep their signs."""
    scale = np.where(weights == 0, 1, weights) * np.float32(0.05)
    return (weights + scale * rng.standard_normal(scale.size)).astype(np.float32)


def _agree(ours: NDArray[Any], expected: NDArray[Any], slack: float) -> bool:
    finite = np.isfinite(expected)  # a score may be minus infinity, for a choice that is ruled out
    if ours.shape != expected.shape or not np.array_equal(ours[~finite], expected[~finite], equal_nan=True):
        return False
    error, scale = np.linalg.norm(ours[finite] - expected[finite]), np.linalg.norm(expected[finite])
    return bool(error <= TOLERANCE * scale + slack)


class _Replay(LightMode):
    """Gives PyTorch the same random numbers as the graph."""

    def __init__(self, draws: NDArray[np.uint16]) -> None:
        super().__init__()
        self._left = torch.from_numpy(draws.astype(np.float32))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == aten.randn_like.default:
            with self:
                return normal_like(args[0])
        out = func(*args, **(kwargs or {}))
        if func in (aten.bernoulli_.float, aten.bernoulli.p):
            out.copy_(self._take(out) < keep_threshold(args[1] if len(args) > 1 else 0.5))
        elif func in (aten.rand.default, aten.rand_like.default):
            out.copy_((self._take(out) + 0.5) / DRAW_LEVELS)
        return out

    def _take(self, like: Tensor) -> Tensor:
        taken, self._left = self._left[: like.numel()], self._left[like.numel() :]
        return taken.view(like.shape)
