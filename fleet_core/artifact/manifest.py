"""The manifest: what an artifact's weights and graphs mean. It is the contract between exporter and task."""

import math
from typing import Annotated, Literal

import msgspec

FORMAT = 1

GraphName = Literal["step", "infer", "clipped"]
ElementType = Literal["float32", "float64", "int64", "int32", "int16", "int8", "uint8", "bool"]
Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 48)]
Shape = Annotated[tuple[Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)], ...], msgspec.Meta(max_length=16)]


class Span(msgspec.Struct, frozen=True):
    """One parameter's place in the flat weights. A span that is not shared never leaves the device."""

    name: str
    offset: Count
    shape: Shape
    shared: bool = True

    @property
    def personal(self) -> bool:
        return not self.shared

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def place(self) -> slice:
        return slice(self.offset, self.offset + self.size)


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


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    task: str | None = None
    settings: dict[str, int | float | str] = {}
    spans: tuple[Span, ...]
    inputs: tuple[Port, ...]
    targets: tuple[Port, ...]
    output: Port
    optimizer: Literal["adam", "sgd"] = "adam"
    weight_decay: float = 0.0
    draws: Demand = Demand()  # random numbers that one step consumes, for dropout
    memory_bytes: Demand = Demand()  # the exporter's estimate for training, without the runtime itself
    files: dict[str, str] = {}  # file name to SHA-256; filled in only in a folder's manifest.json

    def __post_init__(self) -> None:
        if not self.spans or not self.inputs:
            raise ValueError("a model needs weights and inputs")
        offset = 0
        for span in self.spans:
            if span.offset != offset:
                raise ValueError(f"span {span.name!r} starts at {span.offset}, not at {offset}")
            offset += span.size
        if sorted(self.spans, key=lambda span: span.personal) != list(self.spans):
            raise ValueError("shared spans must come before personal ones")
        for named in (self.spans, self.ports):
            if len({item.name for item in named}) != len(named):
                raise ValueError("spans and ports must have distinct names")

    @property
    def size(self) -> int:
        """How many weights there are."""
        return self.spans[-1].offset + self.spans[-1].size

    @property
    def shared(self) -> int:
        """How many weights are shared. They come first in the flat vector."""
        return sum(span.size for span in self.spans if span.shared)

    @property
    def ports(self) -> tuple[Port, ...]:
        """The arrays of a training example."""
        return self.inputs + self.targets


class _Versioned(msgspec.Struct):
    format: int


def parse_manifest(text: bytes) -> Manifest:
    """Reads a manifest's JSON. Raises ValueError, which callers turn into their own kind of refusal."""
    try:
        found = msgspec.json.decode(text, type=_Versioned).format
        if found > FORMAT:
            raise ValueError(f"it is in format {found}, and this version reads {FORMAT}: upgrade Wayside")
        if found < 1:
            raise ValueError(f"there is no format {found}")
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"the manifest is malformed ({error})") from None
