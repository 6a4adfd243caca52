"""Operators without a lowering rule, written in terms of those that have one.

PyTorch supplies most. These are the ones that it lacks, or writes in a way that runs slowly.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

aten = torch.ops.aten

_Layout = tuple[Sequence[int], Sequence[int], Sequence[int], bool, Sequence[int], int]
_NONE, _MEAN = 0, 1  # ATen's codes for a loss's reduction


def decomposition(operator: Any) -> Callable[..., Any] | None:
    found: Callable[..., Any] | None = _OWN.get(operator) or decomposition_table.get(operator)
    return found


def _class_weights(scores: Tensor, target: Tensor, weight: Tensor | None, ignored: int) -> Tensor:
    """Like `scores`: each example's weight at its target class, and zero elsewhere."""
    classes = torch.arange(scores.shape[1]).view(-1, *[1] * (scores.ndim - 2))
    chosen = (target.unsqueeze(1) == classes).to(scores.dtype)
    if ignored >= 0:
        chosen = chosen * (classes != ignored)
    return chosen if weight is None else chosen * weight.view(classes.shape)


def _nll_loss(
    scores: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    chosen = _class_weights(scores, target, weight, ignored)
    total = chosen.sum()
    # A class that is ruled out scores minus infinity, which must not meet a zero.
    terms = scores.clamp_min(torch.finfo(scores.dtype).min) * chosen
    if reduction == _NONE:
        return -terms.sum(1), total
    return (terms.sum() / -total if reduction == _MEAN else -terms.sum()), total


def _nll_loss_backward(
    gradient: Tensor,
    scores: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    if reduction == _NONE:
        gradient = gradient.unsqueeze(1)
    factor = gradient / -total if reduction == _MEAN else -gradient
    return _class_weights(scores, target, weight, ignored) * factor


def _layer_norm(
    value: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    axes = list(range(-len(shape), 0))
    mean = value.mean(axes, keepdim=True)
    centred = value - mean
    scale = ((centred * centred).mean(axes, keepdim=True) + epsilon).rsqrt()
    result = centred * scale if weight is None else centred * scale * weight
    return result if bias is None else result + bias, mean, scale


def _group_norm(
    value: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    examples: int,
    channels: int,
    positions: int,
    groups: int,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    grouped = value.reshape(examples, groups, -1)
    normal, mean, scale = _layer_norm(grouped, grouped.shape[2:], None, None, epsilon)
    result = normal.view(examples, channels, positions)
    result = result if weight is None else result * weight[:, None]
    result = result if bias is None else result + bias[:, None]
    return result.view(value.shape), mean[..., 0], scale[..., 0]


def _variance(
    value: Tensor,
    axes: list[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Tensor:
    centred = value - value.mean(axes, keepdim=True)
    squares = (centred * centred).sum(axes, keepdim=keepdim)
    return squares / (value.numel() // squares.numel() - (1 if correction is None else correction))


def _variance_and_mean(
    value: Tensor,
    axes: list[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> tuple[Tensor, Tensor]:
    return _variance(value, axes, correction=correction, keepdim=keepdim), value.mean(axes, keepdim=keepdim)


def _convolution_backward(
    gradient: Tensor,
    value: Tensor,
    kernel: Tensor,
    bias_shape: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    axes = range(value.ndim - 2)
    stride, padding, dilation = (list(one) * (len(axes) // len(one)) for one in (stride, padding, dilation))
    # A transposed convolution is the gradient of a plain one, with the two ends swapped.
    wide, narrow = (gradient, value) if is_transposed else (value, gradient)
    reach = [dilation[axis] * (kernel.shape[2 + axis] - 1) + 1 for axis in axes]
    spare = [
        0 if is_transposed else (wide.shape[2 + axis] + 2 * padding[axis] - reach[axis]) % stride[axis]
        for axis in axes
    ]
    of_value = aten.convolution(
        gradient, kernel, None, stride, padding, dilation, not is_transposed, spare, groups
    )
    # The kernel's gradient is a convolution too, in which examples play the part of channels.
    by_channel = torch.unflatten(wide, 1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    of_kernel = aten.convolution(
        by_channel, narrow.transpose(0, 1), None, dilation, padding, stride, False, [0] * len(axes), groups
    ).transpose(0, 1)
    for axis in axes:
        of_kernel = of_kernel.narrow(2 + axis, 0, kernel.shape[2 + axis])
    of_bias = gradient.sum([0, *(2 + axis for axis in axes)])
    return of_value if wanted[0] else None, of_kernel if wanted[1] else None, of_bias if wanted[2] else None


def _pooling(
    value: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> tuple[Tensor, Tensor, _Layout]:
    """Average pooling as a convolution of each channel: its kernel, its divisor and its other arguments."""
    channels, window = value.shape[1], (size[0], size[-1])
    kernel = torch.ones(channels, 1, *window)
    layout = (stride or size, padding, [1], False, [0], channels)
    if divisor or count_padding:
        return kernel, torch.full((), float(divisor or window[0] * window[1])), layout
    return kernel, aten.convolution(torch.ones(1, *value.shape[1:]), kernel, None, *layout), layout


def _average_pool(value: Tensor, *options: Any) -> Any:
    if value.ndim != 4 or any(options[3:4]):  # ceil_mode
        return NotImplemented
    kernel, divisor, layout = _pooling(value, *options)
    return aten.convolution(value, kernel, None, *layout) / divisor


def _average_pool_backward(gradient: Tensor, value: Tensor, *options: Any) -> Any:
    if value.ndim != 4 or any(options[3:4]):
        return NotImplemented
    kernel, divisor, layout = _pooling(value, *options)
    return _convolution_backward(gradient / divisor, value, kernel, None, *layout, (True, False, False))[0]


def _adaptive_max_pool_backward(gradient: Tensor, value: Tensor, places: Tensor) -> Tensor:
    spread = torch.zeros_like(value).flatten(-2).scatter_add(-1, places.flatten(-2), gradient.flatten(-2))
    return spread.view(value.shape)


def _weight_norm_backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norm: Tensor, axis: int
) -> tuple[Tensor, Tensor]:
    others = [other for other in range(direction.ndim) if other != axis]
    of_length = (gradient * direction).sum(others, keepdim=True) / norm
    return (gradient - direction * (of_length / norm)) * (length / norm), of_length


def _diagonal(value: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    rows, columns = _diagonal_places(value.shape, offset, first, second)
    return value.movedim((first, second), (-2, -1))[..., rows, columns]


def _diagonal_backward(
    gradient: Tensor, shape: Sequence[int], offset: int, first: int, second: int
) -> Tensor:
    zeros = gradient.new_zeros(shape).movedim((first, second), (-2, -1))
    places = [*[None] * (len(shape) - 2), *_diagonal_places(shape, offset, first, second)]
    return torch.movedim(aten.index_put(zeros, places, gradient), (-2, -1), (first, second))


def _diagonal_places(shape: Sequence[int], offset: int, first: int, second: int) -> tuple[Tensor, Tensor]:
    row, column = max(-offset, 0), max(offset, 0)
    along = torch.arange(min(shape[first] - row, shape[second] - column))
    return along + row, along + column


def normal_like(like: Tensor, **placement: Any) -> Tensor:
    """Box and Muller's transform of two uniform draws."""
    return (-2 * torch.rand_like(like).log()).sqrt() * (math.tau * torch.rand_like(like)).cos()


def _stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return torch.cat([part.unsqueeze(axis) for part in parts], axis)


_OWN: dict[Any, Callable[..., Any]] = {
    aten.nll_loss_forward.default: _nll_loss,
    aten.nll_loss2d_forward.default: _nll_loss,
    aten.nll_loss_backward.default: _nll_loss_backward,
    aten.nll_loss2d_backward.default: _nll_loss_backward,
    aten.native_layer_norm.default: _layer_norm,
    aten.native_group_norm.default: _group_norm,
    aten.var.correction: _variance,
    aten.var_mean.correction: _variance_and_mean,
    aten.convolution_backward.default: _convolution_backward,
    aten.avg_pool2d.default: _average_pool,
    aten.avg_pool2d_backward.default: _average_pool_backward,
    aten.adaptive_max_pool2d_backward.default: _adaptive_max_pool_backward,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
    aten.diagonal.default: _diagonal,
    aten.diagonal_backward.default: _diagonal_backward,
    aten.randn_like.default: normal_like,
    aten.stack.default: _stack,
}
