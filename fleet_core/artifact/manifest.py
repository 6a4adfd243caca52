"""The manifest: what an artifact's weights and graphs mean. It is the contract between exporter and task."""

import math
from typing import Literal

import msgspec

from fleet_core.artifact.ports import Count, Shape
from fleet_core.artifact.ports import Demand as Demand
from fleet_core.artifact.ports import ElementType as ElementType
from fleet_core.artifact.ports import Port as Port
from fleet_core.artifact.staging import Staging

PLAIN_FORMAT = 1  # a model without stages is still written so, and older agents run it
FORMAT = 2

GraphName = str  # "step", "infer", "clipped", or one that a staged model's plan calls for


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


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = PLAIN_FORMAT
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
    staging: Staging | None = None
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
        if self.staging:
            self.staging.shapes(self.ports)
            if any(at >= len(self.spans) for stage in self.staging.stages for at in stage.spans):
                raise ValueError("a stage uses weights that the model lacks")

    @property
    def lockstep(self) -> bool:
        """Whether devices form groups for it: it has stages, or its task asks for sums."""
        return self.staging is not None or bool(self.settings.get("lockstep"))

    @property
    def graph_names(self) -> list[GraphName]:
        """The graphs that it must have. A "clipped" one is optional."""
        return ["step", "infer", *(self.staging.graph_names() if self.staging else [])]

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
