"""Several brokers, without RabbitMQ itself: the settings, the files, the access rules and failing over."""

import contextlib
import shutil
import subprocess
from collections import Counter

import pytest

from coordinator.api.requests import Invite, Newcomer
from coordinator.cluster.access import allows
from coordinator.cluster.settings import Cluster
from coordinator.home.folder import Home
from coordinator.home.founding import found_fleet
from coordinator.home.settings import CoordinatorSettings
from coordinator.service.core import Service
from fleet_core.errors import InputError
from fleet_core.identity.keys import Identity
from fleet_core.protocol.endpoint import Endpoint
from fleet_core.settings import load_settings
from fleet_core.transport.mqtt import Broker, Switchboard
from tests.live import free_ports, wait_for
from wayside.simulation.broker import embedded_broker


def settings_with(brokers):
    return load_settings(CoordinatorSettings, None, [f"cluster.brokers={brokers}", "fleet=My-City"])


@pytest.mark.parametrize(
    ("brokers", "message"),
    [
        ("mqtts://mq1:8883", "no node to dial"),
        ("mq1:0", "no node to dial"),
        ("mq1;reboot", "no node to dial"),
        ("mq1,MQ1:8883", "twice"),
        ("mq1,mq2.example.org", "in one way"),
        ("localhost,10.0.0.2", "in one way"),
    ],
)
def test_a_bad_list_of_nodes_is_refused(brokers, message):
    with pytest.raises(InputError, match=message):
        settings_with(brokers)


def test_names_with_dots_are_refused_before_the_broker_sees_them(tmp_path):
    with pytest.raises(InputError, match="has a dot"):
        load_settings(CoordinatorSettings, None, ["cluster.brokers=mq1", "fleet=my.city"])
    home = found_fleet(tmp_path / "fleet", CoordinatorSettings())
    with (service := Service(home)).store:
        service.registry.invite(Invite(devices=(Newcomer(name="rsu.1"),)))
    with pytest.raises(InputError, match=r"as rsu\.1 does"):
        Service(Home(home.path, settings_with("mq1")))


def test_devices_spread_over_the_nodes_and_each_knows_all():
    cluster = Cluster(brokers=("a", "b:1", "c"))
    orders = [cluster.nodes_for(f"rsu-{number}") for number in range(300)]
    assert all(sorted(order) == [("a", 8883), ("b", 1), ("c", 8883)] for order in orders)
    assert min(Counter(order[0] for order in orders).values()) > 70


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_nodes_folder_suits_openssl_and_holds_no_key_of_the_fleet(tmp_path):
    home = found_fleet(tmp_path / "fleet", settings_with("mq1.example.org,mq2.example.org"))
    node = home.path / "rabbitmq/2"
    [revoked] = node.glob("*.r0")
    assert subprocess.check_output(["openssl", "crl", "-hash", "-noout", "-in", revoked]).split() == [
        revoked.stem.encode()
    ]
    verify = ["openssl", "verify", "-CAfile", node / "authority.pem", "-verify_hostname", "mq2.example.org"]
    subprocess.run([*verify, node / "server.pem"], check=True)
    held = "".join(file.read_text() for file in node.iterdir())
    assert str(tmp_path) not in held
    for secret in ("authority.key", "coordinator.key", "client.pem", "server.pem"):
        assert home.read(secret).splitlines()[2 if secret != "coordinator.key" else 1] not in held


@pytest.mark.parametrize(
    ("question", "asked", "allowed"),
    [
        ("user", {}, True),
        ("user", {"password": ""}, False),
        ("vhost", {"vhost": "/", "client_id": "city-a1"}, True),
        ("vhost", {"vhost": "/", "client_id": "city-coordinator"}, False),
        ("resource", {"resource": "queue", "name": "mqtt-subscription-city-a1qos1"}, True),
        ("resource", {"resource": "queue", "name": "mqtt-subscription-city-bqos1"}, False),
        ("resource", {"resource": "exchange", "name": "amq.topic", "permission": "configure"}, False),
        ("topic", {"permission": "write", "routing_key": "city.up.a1"}, True),
        ("topic", {"permission": "read", "routing_key": "city.down.a1"}, True),
        ("topic", {"permission": "write", "routing_key": "city.down.a1"}, False),
        ("topic", {"permission": "read", "routing_key": "city.down.*"}, False),
        ("other", {}, False),
    ],
)
def test_what_a_device_may_do(question, asked, allowed):
    assert allows("city", question, {"username": "a1", **asked}) is allowed


def test_a_station_passes_a_dead_node_and_moves_on_when_its_own_dies():
    with contextlib.ExitStack() as first, embedded_broker() as second, Switchboard() as board:
        dead = "127.0.0.1", *free_ports(1)
        nodes = [dead, *((one.host, one.port) for one in (first.enter_context(embedded_broker()), second))]
        station = board.attach(Endpoint(Identity("test", "d0"), {}, Idle()), Broker(*dead, nodes=nodes))

        def reaches(node):
            board.turn()
            return station.subscribed and station._client.socket().getpeername() == node

        wait_for(lambda: reaches(nodes[1]))
        first.close()
        wait_for(lambda: reaches(nodes[2]))


class Idle:
    def tick(self, now):
        return []
