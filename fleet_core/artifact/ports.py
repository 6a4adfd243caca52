"""The arrays that a graph takes and gives, as a manifest describes them."""

from typing import Annotated, Literal

import msgspec

ElementType = Literal["float32", "float64", "int64", "int32", "int16", "int8", "uint8", "bool"]
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 48)]
Shape = Annotated[tuple[Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)], ...], msgspec.Meta(max_length=16)]


class Port(msgspec.Struct, frozen=True):
    """An array that goes into or comes out of the model. `shape` is that of one example."""

    name: str
    dtype: ElementType
    shape: Shape

    @property
    def feed(self) -> str:
        """Its name among a graph's inputs, where it cannot clash with the optimizer's."""
        return f"batch.{self.name}"


class Demand(msgspec.Struct, frozen=True):
    """An amount that grows with the number of examples in a step."""

    fixed: Count = 0
    per_example: Count = 0

    def at(self, batch_size: int) -> int:
        return self.fixed + self.per_example * batch_size
