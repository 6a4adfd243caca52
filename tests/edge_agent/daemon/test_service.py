"""`wayside agent run` as its users meet it, with no fleet: a real process, HTTP, and Mosquitto at the site."""

import json
import queue
import socket
import subprocess
import sys
import time

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.broker.process import find_mosquitto
from fleet_core.errors import InputError
from hwtests.studies.agent_rig import AgentProcess, until
from tests.edge_agent.daemon.roads import readings, speed, time_of
from tests.live import free_ports
from wayside.cli.main import main

ODD = "A1/+/#?é <b>"
# What the `agent` extra does not install, and pandas, which only the reader's process may load.
WITHOUT = "import sys; sys.modules.update(dict.fromkeys('torch onnx pandas matplotlib jinja2 rich amqtt h5py'.split()))"


@pytest.fixture
def wayside(monkeypatch, capfd):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["wayside", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capfd.readouterr())

    return run


@pytest.fixture(scope="module")
def site_port(tmp_path_factory):
    try:
        program = find_mosquitto()
    except InputError as error:
        pytest.skip(str(error))
    (port,), settings = free_ports(1), tmp_path_factory.mktemp("site") / "mosquitto.conf"
    settings.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    with subprocess.Popen([program, "-c", settings], stderr=subprocess.DEVNULL) as broker:
        until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, "the broker")
        yield port
        broker.terminate()


@pytest.fixture(scope="module")
def agent(tmp_path_factory, site_port):
    settings = "uplink=false", "data.quantity=speed", "mqtt.host=127.0.0.1", f"mqtt.port={site_port}"
    with AgentProcess(tmp_path_factory.mktemp("agent") / "state", *settings) as agent:
        agent.start(WITHOUT).ready()
        assert agent.call("/forecast")[0] == 503
        assert agent.push(readings(0, 40)) == 200
        yield agent


@pytest.fixture
def detector(site_port):
    client = Client(CallbackAPIVersion.VERSION2)
    client.heard = queue.Queue()
    client.on_message = lambda _, __, message: client.heard.put(message)
    client.connect("127.0.0.1", site_port)
    client.loop_start()
    yield client
    client.disconnect()
    client.loop_stop()


def test_a_forecast_follows_the_reading_just_sent(agent, wayside):
    agent.push([{"sensor": "n1", "time": time_of(40), "value": 21.5}])
    code, text = wayside("forecast", "--state", agent.state, "--sensor", "n1", "--json")
    (one,) = json.loads(text)["sensors"]
    assert (code, one["forecast"], one["times"][0]) == (0, [21.5] * 12, time_of(41))
    assert [alert["sensor"] for alert in json.loads(agent.call("/alerts")[1])] == ["n1"]
    assert "Congestion at n1" in wayside("forecast", "--state", agent.state)[1]
    assert "stored" in wayside("agent", "status", "--url", agent.address)[1]
    assert wayside("forecast", "--state", agent.state, "--sensor", "n9")[0] == 2


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/readings", b"speed=5", {}, 422),
        ("/readings", b"", {"Content-Length": str(1 << 30)}, 413),
        ("/readings", b"[]", {"Origin": "https://example.org"}, 403),
        ("/forecast", None, {"Host": "example.org"}, 403),
        ("/readings", None, {}, 405),
        ("/forecast?sensors=n1", None, {}, 400),
        ("/forecast?sensor=%ff", None, {}, 404),
        ("/", None, {}, 404),
    ],
)
def test_bad_requests_are_refused(agent, path, body, headers, status):
    assert agent.call(path, body, headers)[0] == status


def test_a_sensors_name_stays_one_level_of_a_topic(agent, detector):
    detector.subscribe("wayside/forecast/+")
    until(lambda: not agent.report().problems, "the site's broker")
    detector.publish(
        "wayside/readings/any", json.dumps({"sensor": ODD, "time": time_of(39), "value": 7}), qos=1
    )
    while json.loads((message := detector.heard.get(timeout=30)).payload)["sensor"] != ODD:
        pass
    assert message.topic == "wayside/forecast/A1%2F%2B%2F%23%3F%C3%A9%20%3Cb%3E"
    assert json.loads(message.payload)["forecast"] == [7] * 12


def test_a_second_agent_on_the_same_state_is_refused(agent):
    with AgentProcess(agent.state.with_name("twin"), "uplink=false") as twin:
        twin.state.symlink_to(agent.state)
        address = (agent.state / "address").read_text()
        assert twin.start().process.wait(60) == 2
        (agent.state / "address").write_text(address)
        assert "another agent is running" in twin.log.read_text()


def test_kill_9_loses_no_reading_that_was_acknowledged_or_left_with_the_broker(agent, detector):
    def send(first, end):
        for row in readings(first, end, ["m1"]):
            detector.publish("wayside/readings", json.dumps(row), qos=1).wait_for_publish(10)

    until(lambda: not agent.report().problems, "the site's broker")
    stored = agent.report().readings.stored
    assert agent.push(readings(0, 30, ["h1"])) == 200
    send(0, 30)
    agent.kill()
    send(30, 40)
    agent.start(WITHOUT).ready()
    until(lambda: agent.report().readings.stored >= stored + 70, "the readings")
    time.sleep(0.3)
    assert agent.report().readings.stored == stored + 70
    assert {one.sensor: one.last_value for one in agent.bulletin().sensors}["m1"] == speed("m1", 39)


def test_a_token_guards_it_systemd_hears_from_it_and_sigterm_stops_it(tmp_path, monkeypatch, wayside):
    (tmp_path / "token").write_text("s3cret\n")
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
        AgentProcess(tmp_path / "state", "uplink=false", f"http.token_file={tmp_path / 'token'}") as agent,
    ):
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(90)
        agent.start()
        assert [systemd.recv(64), systemd.recv(64)] == [b"READY=1", b"WATCHDOG=1"]
        assert (
            agent.push(readings(0, 1)) == agent.call("/status", None, {"Authorization": "Bearer x"})[0] == 401
        )
        assert wayside("agent", "status", "--state", agent.state, "--token-file", tmp_path / "token")[0] == 0
        assert agent.stop() == 0
    assert "Traceback" not in agent.log.read_text()
    assert "no agent is running" in wayside("forecast", "--state", agent.state)[1]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ([], "not enrolled. Run `wayside agent enroll TOKEN`"),
        (["http.prot=1"], "Did you mean 'http.port'"),
        (["http.host=192.0.2.1"], "Set http.token_file"),
        (["mqtt.readings=a/#/b"], "Give a topic filter"),
        (["readings.every=2min", "data.step=5min"], "whole multiple"),
        (["readings.every=soon"], "readings.every is 'soon'"),
        (["readings.keep_days=400", "data.step=30s"], "Lower readings.keep_days"),
        (["policy=absent.toml"], "absent.toml: No such file"),
        (["uplink=false", "http.token_file=absent"], "Check http.token_file"),
        (["profile=pi9"], "pi9"),
    ],
)
def test_bad_settings_are_refused_before_anything_changes(tmp_path, wayside, settings, said):
    code, text = wayside("agent", "run", "--state", tmp_path / "new", *(f"--set={one}" for one in settings))
    assert (code, text.count("\n")) == (2, 1)
    assert said in text
    assert not (tmp_path / "new").exists()
