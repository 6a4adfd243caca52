"""Checks that an ONNX file is plain data, before onnxruntime sees it.

A device has no `onnx` package, so this reads the protobuf wire format itself. It admits only the fields
that the exporter writes: whatever else ONNX has, or gains later, is refused unread.
"""

from collections.abc import Iterator

MAX_DEPTH = 16  # messages within messages; a branch inside a scan takes 9

_OPAQUE, _DOMAIN, _OPERATOR = "opaque", "domain", "operator"

# For each message of onnx.proto, the admitted field numbers and what each holds.
_FIELDS: dict[str, dict[int, str]] = {
    "model": {1: _OPAQUE, 2: _OPAQUE, 3: _OPAQUE, 7: "graph", 8: "operator set"},
    "operator set": {1: _DOMAIN, 2: _OPAQUE},
    "graph": {1: "node", 2: _OPAQUE, 5: "tensor", 11: _OPAQUE, 12: _OPAQUE, 13: _OPAQUE},
    "node": {1: _OPAQUE, 2: _OPAQUE, 3: _OPAQUE, 4: _OPERATOR, 5: "attribute", 7: _DOMAIN},
    "attribute": dict.fromkeys((1, 2, 3, 4, 7, 8, 20), _OPAQUE) | {5: "tensor", 6: "graph"},
    "tensor": dict.fromkeys((1, 2, 4, 5, 7, 8, 9, 10), _OPAQUE),
}
_REASONS = {
    ("tensor", 13): "it refers to external data",
    ("tensor", 14): "it refers to external data",
    ("model", 25): "it defines custom operators",
}


def screen_graph(model: bytes) -> None:
    """Raises ValueError for custom operators, external data, unbounded loops and malformed bytes."""
    _screen(memoryview(model), "model", 0)


def _screen(message: memoryview, kind: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError("its graphs are nested too deeply")
    for number, payload in _fields(message):
        holds = _FIELDS[kind].get(number)
        if holds is None:
            raise ValueError(_REASONS.get((kind, number), f"it has an unknown field ({number}) in a {kind}"))
        if holds == _DOMAIN and bytes(payload) not in (b"", b"ai.onnx"):
            raise ValueError(f"it uses the custom operator domain {bytes(payload[:40])!r}")
        if holds == _OPERATOR and bytes(payload) == b"Loop":
            raise ValueError("it has a Loop, which might never end")
        if holds in _FIELDS:
            _screen(payload, holds, depth + 1)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        match key & 7:
            case 0:
                length = _varint(message, at)[1] - at
            case 1:
                length = 8
            case 2:
                length, at = _varint(message, at)
            case 5:
                length = 4
            case _:
                raise ValueError("it is not an ONNX file")
        if at + length > len(message):
            raise ValueError("it is cut short")
        yield key >> 3, message[at : at + length]
        at += length


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("it is cut short")
