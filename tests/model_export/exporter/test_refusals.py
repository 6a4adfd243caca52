"""What the exporter cannot get right, it refuses, with the reason."""

import random
from dataclasses import replace

import pytest
import torch
from torch import nn

from fleet_core.errors import InputError
from model_export.exporter import export
from model_export.exporter.lowering import RULES
from tests.model_export.exporter.zoo import after_linear, stack


def plain(**fields):
    return replace(after_linear(torch.tanh), **fields)


def with_stateful_python():
    source = random.Random(0)
    return after_linear(lambda x: x * source.random())


REFUSED = {
    r"operator aten\.lgamma": lambda: after_linear(torch.lgamma),
    r"aten\.index.* with a mask": lambda: plain(loss=lambda a, b: (a - b)[b > 0].square().mean()),
    "reads a tensor's value in Python": lambda: after_linear(lambda x: x if x.sum() > 0 else -x),
    r"'1\.running_mean' changes.*BatchNorm": lambda: stack(nn.Linear(3, 3), nn.BatchNorm1d(3), shape=[3]),
    "changes with the number of examples": lambda: after_linear(
        lambda x: torch.stack([row * 2 for row in x])
    ),
    "own random numbers": with_stateful_python,
    "differs from PyTorch's": lambda: after_linear(lambda x: x * 2 if len(x) < 10 else x),
    "branches on the batch size": lambda: after_linear(lambda x: x * 2 if len(x) > 30 else x),
    r"\.tolist\(\)": lambda: after_linear(lambda x: x * x[0, 0].tolist()[0]),
    r"\(\.numpy\(\)": lambda: after_linear(lambda x: x * x.detach().numpy().max()),
    "random numbers in eval mode": lambda: after_linear(nn.functional.dropout),
    "one number": lambda: plain(loss=nn.MSELoss(reduction="none")),
    "no trainable parameter": lambda: after_linear(torch.Tensor.detach),
    "not finite": lambda: after_linear(lambda x: x * torch.nan),
    "Put examples first": lambda: plain(module=after_linear(torch.sum).module, loss=lambda a, _: a),
    "Did you mean 'layers.0.bias'": lambda: plain(personal=("layers.0.bais",)),
    "not float32": lambda: plain(module=nn.Linear(4, 6).double()),
    "fails on examples.*shapes cannot be multiplied": lambda: plain(module=nn.Linear(5, 6)),
    "different numbers of examples": lambda: plain(targets={"y": torch.zeros(2, 3, 6)}),
    "name the targets differently": lambda: plain(targets={"x": torch.zeros(40, 3, 6)}),
    "'adam' or 'sgd'": lambda: plain(optimizer="lion"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refuses_with_the_reason(reason):
    torch.manual_seed(0)
    with pytest.raises(InputError, match=f"cannot export model: .*{reason}"):
        export(REFUSED[reason](), "model")


def test_the_gradient_check_catches_a_wrong_backward_rule(monkeypatch):
    right = RULES["tanh_backward"]
    monkeypatch.setitem(RULES, "tanh_backward", lambda *arguments: right(*arguments) * 1.01)
    with pytest.raises(InputError, match=r"gradient of 'layers\.0\.weight' differs"):
        export(plain(), "model")
