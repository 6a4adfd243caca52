"""Small models that between them use every layer and loss that the exporter promises."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from model_export.recipe import Recipe

EXAMPLES = 40


class Wired(nn.Module):
    """Layers, and a function that wires them together."""

    def __init__(self, wiring, *layers):
        super().__init__()
        self.wiring, self.layers = wiring, nn.ModuleList(layers)

    def forward(self, x):
        return self.wiring(x, *self.layers)


def regression(module, *shape, x=None, loss=F.mse_loss, **fields):
    x = torch.randn(EXAMPLES, *shape) if x is None else x
    with torch.no_grad():
        y = torch.randn_like(module.eval()(x))
    return Recipe(module, loss, {"x": x}, {"y": y}, **fields)


def classification(loss, module=None):
    inputs, targets = {"x": torch.randn(EXAMPLES, 5)}, {"y": torch.arange(EXAMPLES) % 4}
    return Recipe(module or nn.Linear(5, 4), loss, inputs, targets)


def after_linear(function, **fields):
    """A linear layer with 3 x 6 outputs an example, followed by the function."""
    return regression(Wired(lambda x, layer: function(layer(x)), nn.Linear(4, 6)), 3, 4, **fields)


def stack(*layers, shape):
    return regression(nn.Sequential(*layers), *shape)


def first_output(layer):
    return regression(Wired(lambda x, layer: layer(x)[0], layer), 4, 3)


def tokens(module):
    return regression(module, x=torch.randint(7, (EXAMPLES, 3)))


def transformer(dropout=0.0):
    return regression(nn.TransformerEncoderLayer(8, 2, 12, dropout, "gelu", batch_first=True), 5, 8)


def _causal(x):
    return F.scaled_dot_product_attention(x, x.flip(1), x * 2, is_causal=True)


def _padded_attention(x, attention):
    return attention(x, x, x, key_padding_mask=(x[..., 0] > 0) & (torch.arange(5) > 0))[0]


def _written_in_place(x):
    y = torch.zeros_like(x)
    y[:, 0] = x[:, 1] * 2
    y[..., ::2] += x[..., 1::2]
    y[:, 1:, 1].mul_(3)
    y[x < -0.5] = 0.25
    return y.relu_()


def _messages(x):
    zeros, places = torch.zeros_like(x), PLACES.view(1, 3, 1).expand_as(x)
    return zeros.index_add(1, PLACES, x) + zeros.scatter_reduce(1, places, x, "amax", include_self=False)


def _contrastive(output, target):
    return F.cross_entropy(output.flatten(1) @ target.flatten(1).T, torch.arange(len(output)))


def _masked_mean(output, target):
    known = target > -0.5
    return torch.where(known, (output - target).abs(), 0).sum() / known.sum().clamp(min=1)


def _without_last_class(x, layer):
    return layer(x).masked_fill(torch.arange(5) == 4, -torch.inf)


PLACES = torch.tensor([2, 0, 2])

MODELS = {
    "perceptron": lambda: stack(nn.Linear(50, 60), nn.ReLU(), nn.Linear(60, 2), shape=[50]),
    "embedding": lambda: tokens(nn.Embedding(7, 4)),
    "padded embedding": lambda: tokens(nn.Embedding(7, 4, padding_idx=2)),
    "dilated convolution": lambda: stack(nn.Conv1d(2, 3, 3), nn.Conv1d(3, 4, 2, dilation=3), shape=[2, 9]),
    "grouped convolution": lambda: stack(
        nn.Conv2d(2, 4, 1), nn.Conv2d(4, 6, (3, 2), 2, 1, groups=2), shape=[2, 6, 7]
    ),
    "transposed convolution": lambda: stack(
        nn.Conv1d(2, 4, 3, padding="same"), nn.ConvTranspose1d(4, 2, 3, 2, 1, 1), shape=[2, 5]
    ),
    "max pooling": lambda: stack(
        nn.Conv2d(1, 2, 3), nn.MaxPool2d(3, 2, 1), nn.Flatten(2), nn.MaxPool1d(2), shape=[1, 8, 9]
    ),
    "average pooling": lambda: stack(
        nn.Conv2d(1, 2, 3), nn.AvgPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), shape=[1, 8, 9]
    ),
    "gru": lambda: first_output(nn.GRU(3, 5, 2, batch_first=True)),
    "lstm": lambda: first_output(nn.LSTM(3, 5, batch_first=True, bidirectional=True)),
    "transformer": transformer,
    "causal attention": lambda: after_linear(_causal),
    "padded attention": lambda: regression(
        Wired(_padded_attention, nn.MultiheadAttention(4, 2, batch_first=True)), 5, 4
    ),
    "norms": lambda: stack(nn.Linear(4, 6), nn.LayerNorm(6), nn.GroupNorm(2, 4), nn.RMSNorm(6), shape=[4, 4]),
    "batch statistics": lambda: stack(
        nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6, track_running_stats=False), shape=[4]
    ),
    "activations": lambda: after_linear(
        lambda x: (
            F.silu(x)
            + F.elu(x)
            + F.leaky_relu(x)
            + F.softplus(x)
            + F.logsigmoid(x)
            + F.gelu(x, approximate="tanh")
            + F.hardtanh(x)
        )
    ),
    "arithmetic": lambda: after_linear(
        lambda x: (
            (x.abs() + 1).log().sqrt().add(1).pow(1.5) / (2 + x.sin())
            - x.clamp(-0.3, 0.4)
            + x % 0.7
            + x.detach() * x
        )
    ),
    "reductions": lambda: after_linear(
        lambda x: (
            x.amax(1) + x.min(1).values + x.std(1) + x.logsumexp(1) + x.cumsum(1).mean(1) + x.norm(dim=1)
        )
    ),
    "indexing": lambda: after_linear(
        lambda x: (
            x[:, PLACES]
            + x[:, PLACES, PLACES][..., None]
            + x.gather(2, x.argmax(2, keepdim=True))
            + x.index_select(1, PLACES)
            + x[torch.arange(len(x)), 1][:, None]
        )
    ),
    "shapes": lambda: after_linear(
        lambda x: (
            F.pad(x, (1, 2))[..., 2:8]
            + x.roll(1, 2)
            + x[:, :1].repeat(1, 3, 1)
            + x.tril()
            + x.topk(2).values.sum(2, True)
            + torch.stack(x.unbind(1), 1)
        )
    ),
    "diagonal": lambda: after_linear(lambda x: x.diagonal(1, 1, 2) + (x @ x.mT).diagonal(0, 2, 1)),
    "messages on a graph": lambda: after_linear(_messages),
    "temporal convolution": lambda: stack(
        weight_norm(nn.Conv1d(2, 3, 2)), nn.AdaptiveMaxPool1d(1), shape=[2, 6]
    ),
    "sparse embedding": lambda: tokens(nn.Embedding(7, 4, sparse=True)),
    "spread over the batch": lambda: after_linear(lambda x: x / (x.var(0) + 1)),
    "einsum": lambda: after_linear(lambda x: torch.einsum("bnc,bmc,bmd->bnd", x, x, x)),
    "one hot": lambda: tokens(Wired(lambda x, layer: layer(F.one_hot(x, 7).float()), nn.Linear(7, 2))),
    "writes in place": lambda: after_linear(_written_in_place),
    "l1": lambda: after_linear(torch.tanh, loss=F.l1_loss),
    "masked mean": lambda: regression(
        nn.Sequential(nn.Linear(3, 9), nn.Tanh(), nn.Linear(9, 8)), 3, loss=_masked_mean
    ),
    "huber": lambda: after_linear(torch.tanh, loss=lambda a, b: F.huber_loss(a, b) + F.smooth_l1_loss(a, b)),
    "binary cross-entropy": lambda: after_linear(
        torch.tanh, loss=lambda a, b: F.binary_cross_entropy_with_logits(a, (b > 0).float())
    ),
    "contrastive": lambda: after_linear(torch.tanh, loss=_contrastive),
    "cross-entropy": lambda: classification(F.cross_entropy),
    "weighted cross-entropy": lambda: classification(
        nn.CrossEntropyLoss(torch.rand(4), ignore_index=2, label_smoothing=0.1)
    ),
    "unreduced cross-entropy": lambda: classification(
        lambda a, b: F.cross_entropy(a, b, reduction="none").square().sum()
    ),
    "unavailable class": lambda: classification(F.cross_entropy, Wired(_without_last_class, nn.Linear(5, 5))),
}
