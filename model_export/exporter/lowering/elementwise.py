"""Operators that work on each element alone, and the derivatives of activations."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from model_export.exporter.expression import Node, ints, op
from model_export.exporter.lowering.rules import RULES, Operand, Traced, cast, is_filled, lowers, typed

_UNARY = "Abs Neg Exp Log Sqrt Reciprocal Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Sigmoid Erf Relu Sign"
_ROUNDING = "Floor Ceil Round"
_BINARY = {"minimum": "Min", "maximum": "Max", "min.other": "Min", "max.other": "Max"}
_LOGICAL = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}

# HardSigmoid this steep is a step function, in one vectorized pass. Greater and Where are not vectorized.
_STEEP = 3e38


def _plain(kind: str, out: Tensor, *operands: Operand, **options: Any) -> Node:
    if options:
        raise NotImplementedError(f"with {', '.join(options)}")
    return op(kind, *(typed(operand, out.dtype) for operand in operands))


def _bitwise(kind: str, out: Tensor, *operands: Operand) -> Node:
    return _plain(kind if out.dtype == torch.bool else f"Bitwise{kind}", out, *operands)


def _compare(kind: str, out: Tensor, left: Traced, right: Operand) -> Node:
    samples: list[Any] = [
        torch.empty((1,) * one.rank, dtype=one.dtype) if isinstance(one, Traced) else one
        for one in (left, right)
    ]
    common = torch.result_type(*samples)
    common = torch.int32 if common == torch.bool else common
    return op(kind, typed(left, common), typed(right, common))


RULES.update({kind.lower(): partial(_plain, kind) for kind in f"{_UNARY} {_ROUNDING}".split()})
RULES.update({name: partial(_plain, kind) for name, kind in _BINARY.items()})
RULES.update({f"logical_{name}": partial(_plain, kind) for name, kind in _LOGICAL.items()})
RULES.update({f"bitwise_{name}": partial(_bitwise, kind) for name, kind in _LOGICAL.items()})
RULES.update({name: partial(_compare, kind) for name, kind in _COMPARISONS.items()})
RULES["sgn"] = RULES["sign"]


@lowers("ne")
def _not_equal(out: Tensor, left: Traced, right: Operand) -> Node:
    return op("Not", _compare("Equal", out, left, right))


@lowers("isnan")
def _is_nan(out: Tensor, value: Traced) -> Node:
    return op("IsNaN", typed(value, torch.float32))


@lowers("isinf")
def _is_infinite(out: Tensor, value: Traced) -> Node:
    return op("IsInf", value.node)


def _scaled(value: Operand, alpha: float, dtype: torch.dtype) -> Node:
    return typed(value, dtype) if alpha == 1 else typed(value, dtype) * typed(alpha, dtype)


@lowers("add")
def _add(out: Tensor, left: Operand, right: Operand, alpha: float = 1) -> Node:
    if isinstance(right, Traced) and right.node.kind == "Neg" and right.dtype == out.dtype and alpha == 1:
        return typed(left, out.dtype) - right.node.inputs[0]
    kind = "Or" if out.dtype == torch.bool else "Add"
    return op(kind, typed(left, out.dtype), _scaled(right, alpha, out.dtype))


@lowers("sub")
def _subtract(out: Tensor, left: Operand, right: Operand, alpha: float = 1) -> Node:
    return typed(left, out.dtype) - _scaled(right, alpha, out.dtype)


@lowers("rsub")
def _subtract_from(out: Tensor, right: Operand, left: Operand, alpha: float = 1) -> Node:
    return _subtract(out, left, right, alpha)


@lowers("mul")
def _multiply(out: Tensor, left: Operand, right: Operand) -> Node:
    for factor, other in ((left, right), (right, left)):
        if is_filled(typed(factor, out.dtype), 1) and isinstance(other, Traced) and other.shape == out.shape:
            return typed(other, out.dtype)
    return _plain("And" if out.dtype == torch.bool else "Mul", out, left, right)


@lowers("div")
def _divide(out: Tensor, left: Operand, right: Operand, rounding_mode: str | None = None) -> Node:
    dividend, divisor = typed(left, out.dtype), typed(right, out.dtype)
    if not out.is_floating_point():
        return (dividend - op("Mod", dividend, divisor) if rounding_mode == "floor" else dividend) / divisor
    if rounding_mode == "trunc":
        return cast(cast(dividend / divisor, torch.int64), out.dtype)
    if rounding_mode == "floor":
        return op("Floor", dividend / divisor)
    return dividend / divisor


RULES["floor_divide"] = partial(_divide, rounding_mode="floor")


@lowers("remainder")
def _remainder(out: Tensor, left: Operand, right: Operand) -> Node:
    return typed(left, out.dtype) - _divide(out, left, right, "floor") * typed(right, out.dtype)


@lowers("fmod")
def _truncated_remainder(out: Tensor, left: Operand, right: Operand) -> Node:
    return op("Mod", typed(left, out.dtype), typed(right, out.dtype), fmod=1)


@lowers("pow")
def _power(out: Tensor, base: Operand, exponent: Operand) -> Node:
    node = typed(base, out.dtype)
    if exponent == 1:
        return node
    return node * node if exponent == 2 else _plain("Pow", out, base, exponent)


@lowers("rsqrt")
def _inverse_root(out: Tensor, value: Traced) -> Node:
    return op("Reciprocal", _plain("Sqrt", out, value))


@lowers("log1p")
def _log_one_plus(out: Tensor, value: Traced) -> Node:
    return op("Log", _add(out, value, 1))


@lowers("expm1")
def _exp_minus_one(out: Tensor, value: Traced) -> Node:
    return _plain("Exp", out, value) - typed(1, out.dtype)


@lowers("clamp", "clamp_min")
def _clamp(out: Tensor, value: Traced, low: Operand | None = None, high: Operand | None = None) -> Node:
    node = typed(value, out.dtype)
    node = node if low is None else op("Max", node, typed(low, out.dtype))
    return node if high is None else op("Min", node, typed(high, out.dtype))


@lowers("where")
def _where(out: Tensor, condition: Traced, chosen: Operand, other: Operand) -> Node:
    if out.dtype == torch.bool:  # onnxruntime has no Where on flags
        return cast(
            op("Where", condition.node, typed(chosen, torch.uint8), typed(other, torch.uint8)), out.dtype
        )
    return op("Where", condition.node, typed(chosen, out.dtype), typed(other, out.dtype))


@lowers("_to_copy", "prims.convert_element_type")
def _convert(out: Tensor, value: Traced, *dtype: torch.dtype, **placement: Any) -> Node:
    return typed(value, out.dtype)


@lowers("copy")
def _copy(out: Tensor, target: Traced, source: Traced, non_blocking: bool = False) -> Node:
    node = typed(source, out.dtype)
    return node if source.shape == target.shape else op("Expand", node, ints(target.shape))


@lowers("threshold_backward")
def _relu_backward(out: Tensor, gradient: Traced, value: Traced, threshold: float) -> Node:
    above = typed(value, torch.float32) - threshold if threshold else typed(value, torch.float32)
    step = Traced(op("HardSigmoid", above, alpha=_STEEP, beta=0.0), value.shape, torch.float32)
    return gradient.node * typed(step, out.dtype)


@lowers("sigmoid_backward")
def _sigmoid_backward(out: Tensor, gradient: Traced, result: Traced) -> Node:
    return gradient.node * result.node * (typed(1, out.dtype) - result.node)


@lowers("tanh_backward")
def _tanh_backward(out: Tensor, gradient: Traced, result: Traced) -> Node:
    return gradient.node * (typed(1, out.dtype) - result.node * result.node)
