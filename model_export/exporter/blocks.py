"""How the weights are held between the steps of one call.

A large parameter is a block of its own: it is never copied, and its update stays in the cache. The small
ones share one flat block, because for them the cost is the number of operators.
"""

from collections.abc import Sequence

import numpy as np

from fleet_core.artifact.manifest import Span
from model_export.exporter.expression import Node, concat, placeholder, reshape, split

LARGE = 2048  # weights; about where copying a parameter costs as much as ten more operators


class Blocks:
    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        small = [span for span in spans if span.size < LARGE]
        self.members = [[span] for span in spans if span.size >= LARGE] + ([small] if small else [])

    def placeholders(self) -> list[Node]:
        shapes = [
            spans[0].shape if len(spans) == 1 else [sum(s.size for s in spans)] for spans in self.members
        ]
        return [placeholder(np.float32, shape) for shape in shapes]

    def cut(self, vector: Node) -> list[Node]:
        """From the flat vector to a tensor for each span."""
        return _cut(vector, self.spans)

    def join(self, blocks: Sequence[Node]) -> Node:
        """From blocks to the flat vector."""
        if len(blocks) == 1:
            return reshape(blocks[0], [-1])
        return _join(self.unpack(blocks), self.spans)

    def pack(self, tensors: Sequence[Node]) -> list[Node]:
        """From a tensor for each span to blocks."""
        of = dict(zip(self.spans, tensors, strict=True))
        return [
            of[spans[0]] if len(spans) == 1 else _join([of[span] for span in spans], spans)
            for spans in self.members
        ]

    def unpack(self, blocks: Sequence[Node]) -> list[Node]:
        """From blocks to a tensor for each span."""
        of: dict[Span, Node] = {}
        for spans, block in zip(self.members, blocks, strict=True):
            of.update(zip(spans, [block] if len(spans) == 1 else _cut(block, spans), strict=True))
        return [of[span] for span in self.spans]


def _cut(vector: Node, spans: Sequence[Span]) -> list[Node]:
    parts = zip(split(vector, [span.size for span in spans]), spans, strict=True)
    return [part if len(span.shape) == 1 else reshape(part, span.shape) for part, span in parts]


def _join(tensors: Sequence[Node], spans: Sequence[Span]) -> Node:
    parts = zip(tensors, spans, strict=True)
    return concat([part if len(span.shape) == 1 else reshape(part, [-1]) for part, span in parts])
