"""A real two-node RabbitMQ, real workers and `kill -9`. Run with `make test-cluster`."""

import contextlib
import os
import signal
import socket
import time

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.broker.process import speaking_as
from coordinator.home.authority import Authority
from coordinator.phones import packets
from edge_agent.enrolment import load_credentials
from fleet_core.errors import InputError
from fleet_core.identity.https import trusting
from fleet_core.protocol import messages as m
from tests.coordinator.cluster.rabbit import RabbitFleet
from tests.coordinator.live.test_kills import DEVICES, Trap
from tests.live import line_devices, wait_for

pytestmark = pytest.mark.slow
ROUNDS = 10


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with RabbitFleet(tmp_path_factory.mktemp("rabbit"), "cluster.least_masks=1") as live:
        yield live


class Visitor:
    """A plain MQTT client with a device's certificate. RabbitMQ hangs up on whatever it refuses."""

    def __init__(self, fleet, tls, client_id, login=None):
        self._done = []
        mqtt = self.mqtt = Client(CallbackAPIVersion.VERSION2, client_id=client_id)
        mqtt.tls_set_context(tls)
        mqtt.on_subscribe = lambda _, __, ___, codes, ____: self._done.append(not codes[0].is_failure)
        mqtt.on_publish = lambda *_: self._done.append(True)
        if login:
            mqtt.username_pw_set(*login)
        with contextlib.suppress(OSError):
            mqtt.connect("127.0.0.1", fleet.ports[0])
        self.admitted = self._until(mqtt.is_connected)

    def _until(self, happened):
        end = time.monotonic() + 60
        while self.mqtt.socket() and not happened():
            assert time.monotonic() < end
            self.mqtt.loop(0.1)
        return bool(happened())

    def may(self, action, topic):
        assert self.admitted
        self.mqtt.subscribe(topic, 1) if action == "read" else self.mqtt.publish(topic, b"x", 1)
        allowed = self._until(lambda: self._done) and self._done[0]
        self.mqtt.disconnect()
        self.mqtt.loop(0.1)
        return allowed


def tls_of(state):
    return load_credentials(state).broker.tls


def absent(fleet, names):
    devices = fleet.client.devices()
    return {one.name: one.why_not for one in devices if one.name in names and one.state != "idle"}


def test_nothing_listens_past_loopback(fleet):
    assert "127.0.0.1" in fleet.listening() <= {"127.0.0.1", "::1"}


def test_a_device_has_its_own_two_topics_and_no_other(fleet):
    tls, _ = tls_of(fleet.enrol("a1")), fleet.enrol("a11")
    topics = ["up/a1", "down/a1", "up/a11", "down/a11", "up/+", "down/+", "#", "down/a1/x"]
    allowed = [
        (action, topic)
        for action in ("write", "read")
        for topic in topics
        if (action == "read" or topic[-1] not in "+#")
        and Visitor(fleet, tls, "wayside-a1").may(action, f"wayside/{topic}")
    ]
    assert allowed == [("write", "up/a1"), ("read", "down/a1")]


def test_a_name_with_a_dot_is_refused(fleet):
    with pytest.raises(InputError, match="has a dot"):
        fleet.token("a.1")


def test_a_device_cannot_come_under_another_name(fleet):
    tls, _ = tls_of(fleet.enrol("b1")), fleet.enrol("b2")
    assert Visitor(fleet, tls, "wayside-b1").may("read", "wayside/down/b1")
    for client in ("wayside-b2", "wayside-coordinator"):
        assert not Visitor(fleet, tls, client).admitted
    for name in ("b2", "coordinator", "guest"):
        for password in ("", "none", "guest"):
            assert not Visitor(fleet, tls, f"wayside-{name}", (name, password)).admitted
    assert not Visitor(fleet, trusting(fleet.home.read("authority.pem")), "wayside-b1").admitted


def test_the_greeting_that_the_gateway_sends_for_a_phone_is_accepted(fleet):
    fleet.enrol("p1")
    from_phone = packets.Packet(b"", packets.GREETING + (60).to_bytes(2))
    tls = speaking_as("p1", Authority.load(fleet.home))
    with (
        socket.create_connection(("127.0.0.1", fleet.ports[1]), 60) as plain,
        tls.wrap_socket(plain, server_hostname="127.0.0.1") as line,
    ):
        line.sendall(packets.greeting_as("wayside-p1", from_phone))
        assert line.recv(4) == b"\x20\x02\x00\x00"


def test_a_revoked_certificate_stays_out_when_its_name_is_enrolled_again(fleet):
    old = tls_of(fleet.enrol("c1"))
    assert Visitor(fleet, old, "wayside-c1").may("read", "wayside/down/c1")
    fleet.client.revoke("c1")
    (fleet.root / "c1").rename(fleet.root / "c1-old")
    new = tls_of(fleet.enrol("c1"))
    assert not Visitor(fleet, old, "wayside-c1").admitted
    assert Visitor(fleet, new, "wayside-c1").may("read", "wayside/down/c1")


def test_a_job_outlives_a_node_and_then_a_worker(fleet):
    for name in ("w1", "w2"):
        fleet.start_worker(name)
    wait_for(lambda: fleet.log().count("worker ready") == 2, "both workers", 300)
    trap, names = Trap(), [f"d{number}" for number in range(DEVICES)]
    with line_devices(map(fleet.enrol, names), trap.device) as devices:
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not absent(fleet, names))
        assert not absent(fleet, names)
        doomed = fleet.node_of(fleet.coordinator)

        def kill_node():
            fleet.kill(fleet.nodes[doomed])

        job_id = fleet.submit(f"rounds={ROUNDS}", "promotion.every=5")
        wait_for(lambda: fleet.client.job(job_id).job.round >= 1, "the first round", 300)
        trap.set(m.Relay, kill_node)
        assert trap.sprung.wait(120)
        killed_in = fleet.client.job(job_id).job.round
        wait_for(lambda: fleet.client.job(job_id).job.round > killed_in, "a round on one node", 300)
        losses, settled = fleet.log().count("worker lost"), fleet.log("w2").count("settled")
        trap.set(m.Unmask, lambda: os.kill(fleet.workers["w1"].pid, signal.SIGKILL))
        assert trap.sprung.wait(120)
        detail = fleet.wait_until_ended(job_id, 300)
        assert [(one.round, one.version) for one in detail.rounds] == [(n, n) for n in range(1, ROUNDS + 1)]
        assert [one.contributors for one in detail.rounds] == [DEVICES] * ROUNDS
        wait_for(lambda: all(one.participants[job_id].served.number == ROUNDS for one in devices.values()))
    assert fleet.node_of(fleet.coordinator) == 3 - doomed
    assert "settled" in fleet.log("w1") and fleet.log("w2").count("settled") > settled
    assert fleet.log().count("worker lost") > losses  # it died with an errand in hand
