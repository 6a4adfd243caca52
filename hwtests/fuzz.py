"""Coverage-guided fuzzing of what a device or the coordinator parses: `python -m hwtests.fuzz TARGET -runs=N`.

A parser may refuse its input with ProtocolError. Any other exception is a finding.
"""

import contextlib
import lzma
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import atheris
import msgspec

import fleet_core.kernels.warm  # noqa: F401  (first, as Numba cannot compile instrumented code)

with atheris.instrument_imports(include=["fleet_core"]):
    from fleet_core.artifact.bundle import pack_artifact, unpack_artifact
    from fleet_core.errors import ProtocolError
    from fleet_core.protocol import messages as m
    from fleet_core.protocol.link import HEADER, Link
    from fleet_core.protocol.replica import apply_patches, make_patch
    from fleet_core.secure_sum.collector import Collector
    from fleet_core.secure_sum.member import Member

import numpy as np

from model_export.catalog import build_artifact

Target = tuple[Callable[[bytes], None], list[bytes]]
TERMS = m.Terms(3, 3, 1, count=8)


def artifacts() -> Target:
    """Mutates the bundle before compression, or nearly every input would stop at the checksum."""

    def parse(data: bytes) -> None:
        unpack_artifact(lzma.compress(data, preset=0), 64 << 20)

    return parse, [lzma.decompress(pack_artifact(build_artifact("traffic-linear", sensors=2)))]


def frames() -> Target:
    def parse(data: bytes) -> None:
        link = Link(64, persistent=False)
        epoch = link.frames(0)[0][:8]
        for start in range(0, len(data), 40):
            with contextlib.suppress(ProtocolError):
                link.receive(data[start : start + 8] + epoch + data[start + 8 : start + 40], start)
            link.send(b"answer")
            link.frames(start)

    header = HEADER.pack(1, 0, 1, 0, True)
    return parse, [(header[:8] + header[16:]).ljust(40) * 3]


def messages() -> Target:
    """Puts one mutated message in its place in an otherwise honest secure sum."""

    def parse(data: bytes) -> None:
        try:
            message = msgspec.msgpack.decode(data, type=m.Message)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError):
            return
        if isinstance(message, m.Model):
            apply_patches(None, message.patches, TERMS.count)
        elif isinstance(message, m.CohortMessage):
            _sum_with(message)

    model = m.Model(1, 1, None, (make_patch(np.ones(TERMS.count, np.float32), 3, 0),))
    return parse, [msgspec.msgpack.encode(message) for message in (model, *_sum_with(None))]


def _sum_with(planted: m.CohortMessage | None) -> list[m.CohortMessage]:
    members = [Member() for _ in range(TERMS.size)]
    keys = [member.keys for member in members]
    collector, seen = Collector(1, 1, TERMS, 2), []
    requests: list[tuple[int, m.CohortMessage]] = [
        (seat, m.Ticket(1, 1, None, 0, TERMS, seat, keys[seat].mask, tuple(keys[n] for n in near), 1))
        for seat, near in enumerate(map(collector.neighbours, range(TERMS.size)))
    ]
    for _ in range(3):
        for seat, request in requests:
            if not seat and type(planted) is type(request) and not isinstance(planted, m.Ticket | None):
                request = planted
            if (reply := _answer(members[seat], request)) is not None:
                seen += [request, reply]
                collector.receive(
                    seat, planted if planted and not seat and type(planted) is type(reply) else reply
                )
        requests = list(collector.advance())
    if isinstance(planted, m.Ticket):
        Member().share(planted)
    return seen


def _answer(member: Member, request: m.CohortMessage) -> m.CohortMessage | None:
    match request:
        case m.Ticket():
            return member.share(request)
        case m.Relay():
            return member.mask(request, np.zeros(TERMS.count, np.int32), np.zeros(1, np.int32))
        case m.Unmask():
            return member.reveal(request)
    return None


def main(name: str, *options: str) -> None:
    parse, examples = {"artifacts": artifacts, "frames": frames, "messages": messages}[name]()

    def attempt(data: bytes) -> None:
        with contextlib.suppress(ProtocolError):
            parse(data)

    with tempfile.TemporaryDirectory() as corpus:
        for number, example in enumerate(examples):
            Path(corpus, str(number)).write_bytes(example)
        atheris.Setup([name, *options, corpus], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
