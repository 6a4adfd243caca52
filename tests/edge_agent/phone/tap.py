"""Stands between a phone and its service with the service's own certificate, and reads every byte that passes."""

import asyncio
import contextlib
import json
import math
import ssl
import threading
from dataclasses import dataclass

import msgspec
import numpy as np

from coordinator.home import folder
from coordinator.phones.packets import Splitter
from fleet_core.identity.https import trusting
from fleet_core.privacy.release import vector_sensitivity
from fleet_core.protocol import messages as m
from fleet_core.protocol.endpoint import SIGNATURE_BYTES
from fleet_core.protocol.link import HEADER
from fleet_core.secure_sum.ring import Ring

POSTS = {
    "/trips/search": {"text", "limit"},
    "/trips/plan": {"origin", "destination", "depart"},
    "/v1/phones": {"public_key", "proof", "code"},
}
GETS = {"/", "/trips/info", "/trips/map", "/v1/model", "/mqtt"}
BROWSERS_OWN = (
    "accept",
    "sec-",
    "if-",
    "content-",
    "cache-control",
    "connection",
    "host",
    "origin",
    "pragma",
)
BROWSERS_OWN += ("upgrade", "user-agent", "service-worker", "referer", "priority")
# None of these has room for anything but public numbers, fresh keys, shares of seeds and noised values.
IN_ROUNDS = m.Accept | m.Ready | m.Volunteer | m.Shares | m.Upload | m.Reveal | m.Ballot


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes


class Tap:
    def __init__(self, fleet):
        self._fleet, self._streams = fleet, []  # each connection's bytes, up and down
        self._requests = {}  # by connection and place in it

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listening)])
        self._thread.start()
        listening.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._over.set)
        self._thread.join()

    async def _serve(self, listening):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._fleet.home / folder.SERVER)
        self._loop, self._over = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._relay, "127.0.0.1", 0, ssl=tls)
        self.url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        listening.set()
        await self._over.wait()
        server.close()

    async def _relay(self, from_phone, to_phone):
        async def carry(reader, writer, kept):
            with contextlib.suppress(OSError), contextlib.closing(writer):
                while data := await reader.read(1 << 16):
                    kept += data
                    writer.write(data)
                    await writer.drain()

        tls, up, down = trusting(self._fleet.home.read(folder.AUTHORITY)), bytearray(), bytearray()
        self._streams.append((up, down))
        with contextlib.suppress(asyncio.CancelledError, OSError):
            from_service, to_service = await asyncio.open_connection("127.0.0.1", self._fleet.port, ssl=tls)
            await asyncio.gather(carry(from_phone, to_service, up), carry(from_service, to_phone, down))

    @property
    def mqtt_bytes(self):
        """Up and down, with the WebSocket's own and without TLS."""
        ways = zip(*(pair for pair in self._streams if pair[0].startswith(b"GET /mqtt")), strict=True)
        return [sum(map(len, way)) for way in ways]

    def requests(self):
        """In the order in which they were first seen here."""
        found = self._requests
        for number, (up, _) in enumerate(self._streams):
            rest = whole = bytes(up)
            while b"\r\n\r\n" in rest:
                head, _, rest = rest.partition(b"\r\n\r\n")
                first, *lines = head.decode().split("\r\n")
                headers = dict(line.lower().split(": ", 1) for line in lines)
                length = int(headers.get("content-length", 0))
                found[number, len(whole) - len(rest)] = Request(*first.split()[:2], headers, rest[:length])
                rest = b"" if "upgrade" in headers else rest[length:]
        return list(found.values())

    def fields(self, up=True):
        """Each message that passed one way over MQTT, as a plain list. A frame that was sent again counts once."""
        chunks = {}
        for streams in self._streams:
            if streams[0].startswith(b"GET /mqtt"):
                data = _unframed(bytes(streams[not up]).partition(b"\r\n\r\n")[2])
                for packet in Splitter().split(data):
                    if packet.whole[0] >> 4 == 3:
                        frame = packet.body[4 + int.from_bytes(packet.body[:2]) : -SIGNATURE_BYTES]
                        *epochs, number, _, _ = HEADER.unpack_from(frame)
                        if number:
                            chunks[*epochs, number] = frame[HEADER.size :]
        return [fields for chunk in chunks.values() for fields in msgspec.msgpack.decode(chunk)]

    def sent(self, kind=m.ToCoordinator):
        return [one for one in msgspec.convert(self.fields(), list[m.ToCoordinator]) if isinstance(one, kind)]

    def heard(self, kind):
        return [
            one for one in msgspec.convert(self.fields(up=False), list[m.ToDevice]) if isinstance(one, kind)
        ]

    def strays(self, app):
        """All that the phone sent which is not of a form known to have no room for a choice."""
        gets = GETS | {f"/{file.name}" for file in app.iterdir()} | {f"/v1/graphs/{job}" for job in range(20)}
        strays = [
            request
            for request in self.requests()
            if not all(name.startswith(BROWSERS_OWN) for name in request.headers)
            or (request.method == "GET" and (request.target not in gets or request.body))
            or (request.method != "GET" and set(json.loads(request.body)) != POSTS.get(request.target))
        ]
        for fields, message in zip(self.fields(), self.sent(), strict=True):
            known = isinstance(message, IN_ROUNDS) and len(fields) <= 1 + len(message.__struct_fields__)
            strays += [] if known or fields == [22, "idle", "phone", {}] else [message]
        return strays


def opened(upload, terms, masks=()):
    """An upload's integers, with any `masks` that are known taken off."""
    ring = Ring(terms)
    ring.add_packed(upload.vector, upload.tallies)
    for seed, negative in masks:
        ring.add_mask(seed, not negative)
    return ring.signed()[0].astype(float)


def could_be_an_update(integers, terms, privacy):
    """Whether they are no longer than a clipped update and its noise. Masked ones fill the whole ring."""
    return np.linalg.norm(integers) <= vector_sensitivity(terms, privacy) + terms.sigma * (
        math.sqrt(terms.count) + 7
    )


def _unframed(data):
    payload = b""
    while len(data) >= 2:
        more = {126: 2, 127: 8}.get(data[1] & 127, 0)
        start, length = 2 + more + 4 * (data[1] >> 7), int.from_bytes(data[2 : 2 + more]) or data[1] & 127
        key = data[start - 4 : start] if data[1] >> 7 else bytes(4)
        if data[0] & 15 in (0, 2):
            payload += bytes(byte ^ key[at % 4] for at, byte in enumerate(data[start : start + length]))
        data = data[start + length :]
    return payload
