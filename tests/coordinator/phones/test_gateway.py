"""The way from a WebSocket to real Mosquitto, with the port and the service in this process."""

import asyncio
import base64
import contextlib
import http.client
import queue
import ssl
import threading
import time
import types

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import Response
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from coordinator.api.server import serving
from coordinator.broker.process import listen, speaking_as
from coordinator.home import folder
from coordinator.phones import gateway, packets
from coordinator.phones.roll import Roll
from coordinator.phones.web import phones_app
from coordinator.service.core import Service
from coordinator.service.desk import Desk
from fleet_core.errors import ProtocolError
from fleet_core.identity.https import trusting
from fleet_core.transport.mqtt import Broker, Switchboard
from tests.coordinator.phones.rig import Handset
from tests.live import LiveFleet, wait_for

ACCEPTED, PING, PONG = b"\x20\x02\x00\x00", b"\xc0\x00", b"\xd0\x00"


def packet(kind, *parts):
    """Text is given its length, as MQTT has it."""
    body = b"".join(
        len(part).to_bytes(2) + part.encode() if isinstance(part, str) else part for part in parts
    )
    sevens = [len(body) >> shift & 127 for shift in range(0, max(len(body).bit_length(), 1), 7)]
    return bytes([kind, *(seven | 128 for seven in sevens[:-1]), sevens[-1]]) + body


def greeting(phone, flags=b"\xc2", client_id="any"):
    password = base64.b64encode(phone.password).decode()
    return packet(0x10, "MQTT", b"\x04", flags, b"\x00\x3c", client_id, phone.name, password)


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    root, started, stop = tmp_path_factory.mktemp("gateway"), queue.Queue(), threading.Event()
    limits = "phones.connections=2", "phones.per_address_per_day=1000", "phones.packets_per_s=300"
    fleet = LiveFleet(root, "phones.enrolment=open", *limits)
    (root / "app").mkdir()
    (root / "app/index.html").write_text("app")

    def run():
        service, tls = Service(fleet.home), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(fleet.home / folder.SERVER)
        with service.store, Switchboard() as board, listen("127.0.0.1", 0, "") as listener:
            broker = Broker(
                "127.0.0.1", fleet.home.settings.broker_port, speaking_as("coordinator", service.authority)
            )
            station, desk = board.attach(service.door, broker), Desk(service, board.wake)
            with serving(
                phones_app(service, desk, Roll(service), root / "app", Response()), listener, tls, 2
            ):
                started.put((service, station, f"127.0.0.1:{listener.getsockname()[1]}"))
                while not stop.is_set():
                    board.turn()
                    desk.attend()

    fleet.start_broker()
    thread = threading.Thread(target=run)
    thread.start()
    try:
        service, station, address = started.get(timeout=90)
        wait_for(lambda: station.subscribed, "the broker")
        tls = trusting(fleet.home.read(folder.AUTHORITY))
        yield types.SimpleNamespace(fleet=fleet, service=service, address=address, tls=tls)
    finally:
        stop.set()
        thread.join()
        fleet.__exit__()


def call(port, path, body=None):
    with contextlib.closing(http.client.HTTPSConnection(port.address, context=port.tls)) as connection:
        connection.request("GET" if body is None else "POST", path, body)
        answer = connection.getresponse()
        return types.SimpleNamespace(status=answer.status, headers=answer.headers, body=answer.read())


def member(port):
    phone = Handset()
    assert phone.name.encode() in call(port, "/v1/phones", msgspec.json.encode(phone.application)).body
    return phone


@contextlib.contextmanager
def dial(port, first, answer=ACCEPTED):
    """On one thread: the library's threaded client reads and writes one TLS socket at once, and can stall."""

    async def opened():
        address = f"wss://{port.address}/mqtt"
        return await connect(address, ssl=port.tls, subprotocols=["mqtt"], proxy=None, open_timeout=90)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        run = loop.run_until_complete
        line = run(opened())
        socket = types.SimpleNamespace(
            send=lambda data: run(line.send(data)),
            recv=lambda limit_s: run(asyncio.wait_for(line.recv(), limit_s)),
        )
        try:
            socket.send(first)
            assert answer is None or socket.recv(90) == answer
            yield socket
        finally:
            line.transport.abort()
            run(line.wait_closed())
            run(asyncio.sleep(0))


def hung_up(socket):
    with pytest.raises(ConnectionClosed):
        socket.recv(90)


def test_a_phone_reaches_the_coordinator_under_its_own_name_whatever_client_id_it_gives(port):
    phone = member(port)
    with dial(port, greeting(phone, client_id="coordinator")) as socket:
        socket.send(packet(0x32, f"wayside/up/{phone.name}", b"\x00\x01", bytes(100)))
        assert socket.recv(90) == b"\x40\x02\x00\x01"
        wait_for(lambda: port.service.door.dropped["forged frame"], "the frame")
    assert f"as {phone.name} " in port.fleet.log("broker")
    assert port.fleet.log("broker").count("as coordinator ") == 1


@pytest.mark.parametrize(
    "stray",
    [
        lambda name: packet(0x32, "wayside/up/rsu-1", b"\x00\x01"),
        lambda name: packet(0x32, "wayside/down/rsu-1", b"\x00\x01"),
        lambda name: packet(0x33, f"wayside/up/{name}", b"\x00\x01"),
        lambda name: packet(0x32, f"wayside/up/{name}", b"\x00\x01", bytes(60_000)),
        lambda name: packet(0x82, b"\x00\x01", "#", b"\x01"),
        lambda name: packet(0x82, b"\x00\x01", f"wayside/down/{name}", b"\x01", "$SYS/#", b"\x01"),
        lambda name: "text",
    ],
)
def test_anything_but_its_own_two_topics_ends_the_connection(port, stray):
    phone = member(port)
    with dial(port, greeting(phone)) as socket:
        socket.send(stray(phone.name))
        hung_up(socket)


def test_strangers_boards_names_wills_and_lasting_sessions_are_refused(port):
    board = Handset()
    board.name = "coordinator"
    for phone in (Handset(), board):
        with dial(port, greeting(phone), packets.NOT_AUTHORIZED) as socket:
            hung_up(socket)
    for first in (greeting(member(port), b"\xc0"), greeting(member(port), b"\xc6"), PING):
        with dial(port, first, None) as socket:
            hung_up(socket)


def test_connections_are_limited_and_a_phone_has_one(port):
    first, second, third = (member(port) for _ in range(3))
    with dial(port, greeting(first)) as old, dial(port, greeting(second)) as other:
        with dial(port, greeting(third), packets.UNAVAILABLE) as refused, dial(port, greeting(first)):
            hung_up(refused)
            hung_up(old)
        assert call(port, "/v1/departures", msgspec.json.encode(second.departure)).status == 204
        hung_up(other)


def test_a_flood_is_slowed_to_the_phones_allowance(port):
    began, answers = time.monotonic(), b""
    with dial(port, greeting(member(port))) as socket:
        socket.send(PING * 5000)
        while len(answers) < len(PONG) * gateway.PACKET_BURST:
            answers += socket.recv(90)
        allowed = gateway.PACKET_BURST + gateway.PACKETS_PER_S * (time.monotonic() - began - 1)
        assert len(answers) / len(PONG) <= allowed  # which a slow machine only makes easier


def test_the_port_has_a_strict_policy_and_nothing_of_the_operators(port):
    page = call(port, "/")
    assert page.body == b"app" and page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "'unsafe-" not in page.headers["Content-Security-Policy"]
    for path in ("/v1/devices", "/metrics", "/%2e%2e/fleet/operator.token", "/v1/graphs/1"):
        assert call(port, path).status == 404
    for body, status in ((b"{", 400), (b'{"public_key": "AA=="}', 400), (b"[" * 2000, 413)):
        answer = call(port, "/v1/phones", body)
        assert (answer.status, list(msgspec.json.decode(answer.body))) == (status, ["error"])


@given(st.lists(st.integers(0, 20_000), max_size=5), st.integers(1, 30_000))
def test_packets_are_found_however_the_stream_is_cut(sizes, cut):
    sent, splitter = [packet(0x32, bytes(size)) for size in sizes], packets.Splitter()
    stream = b"".join(sent)
    found = [one for at in range(0, len(stream), cut) for one in splitter.split(stream[at : at + cut])]
    assert [(one.whole, len(one.body)) for one in found] == list(zip(sent, sizes, strict=True))


@given(st.sampled_from([0x10, 0x32, 0x82]), st.sampled_from([b"", packets.GREETING]), st.binary(max_size=40))
def test_noise_is_refused_and_never_crashes(kind, start, rest):
    (noise,) = packets.Splitter().split(packet(kind, start, rest))
    with pytest.raises(ProtocolError):
        packets.screen(noise, "wayside", "phone")
    with contextlib.suppress(ProtocolError):
        assert len(packets.credentials(noise)[1]) < 64
