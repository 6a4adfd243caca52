"""Who is refused by real Mosquitto and the real API, and what an operator sees of it."""

import contextlib
import csv
import http.client
import json
import re
import shutil
import socket
import ssl
import subprocess
import time

import pytest
from cryptography import x509
from msgspec.structs import replace
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette

from coordinator.api import server
from coordinator.api.operations import OPERATIONS, Role
from coordinator.broker.process import find_mosquitto
from coordinator.home import folder
from coordinator.home.authority import Authority, new_key, pem
from edge_agent.enrolment import enrol, keep_fresh, load_credentials
from fleet_core.artifact.folder import save_artifact
from fleet_core.errors import InputError
from fleet_core.identity.enrolment import Token
from fleet_core.identity.https import trusting
from tests.federation import line_artifact
from tests.live import LiveFleet, line_devices, wait_for


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with LiveFleet(tmp_path_factory.mktemp("live")) as fleet:
        yield fleet


class Caller:
    """A plain MQTT client, which does whatever it is told to."""

    def __init__(self, fleet, tls, *topics, client_id="any"):
        self.heard, self.mqtt = [], Client(CallbackAPIVersion.VERSION2, client_id=client_id)
        if tls:
            self.mqtt.tls_set_context(tls)
        self.mqtt.on_message = lambda _, __, message: self.heard.append((message.topic, message.payload))
        with contextlib.suppress(OSError):
            self.mqtt.connect("127.0.0.1", fleet.home.settings.broker_port)
        wait_for(lambda: self.listen(0.01).connected or self.mqtt.socket() is None, "the broker's answer")
        for topic in topics:
            self.mqtt.subscribe(topic, qos=1)
        self.say("wayside/nowhere", b"")  # answered after the subscriptions are

    @property
    def connected(self):
        return self.mqtt.is_connected() and self.mqtt.socket() is not None

    def say(self, topic, payload):
        if self.connected:
            sent = self.mqtt.publish(topic, payload, qos=1)
            wait_for(lambda: not self.listen(0.01).connected or sent.is_published(), "an acknowledgement")

    def listen(self, seconds=0.3):
        end = time.monotonic() + seconds
        while time.monotonic() < end and self.mqtt.socket() is not None:
            self.mqtt.loop(0.01)
        return self


def tls_of(state):
    return load_credentials(state).broker.tls


def certified(fleet, authority, name):
    key, tls = new_key(), trusting(fleet.home.read(folder.AUTHORITY))
    (fleet.root / "made.pem").write_bytes(
        pem(key) + pem(authority.issue(name, key.public_key(), time.time() + 600))
    )
    tls.load_cert_chain(fleet.root / "made.pem")
    return tls


def call(fleet, method, path, token=None, body=None, headers=()):
    connection = http.client.HTTPSConnection(
        "127.0.0.1", fleet.home.settings.api_port, context=fleet.client.remote.tls
    )
    with contextlib.closing(connection):
        bearer = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(method, path, body, bearer | dict(headers))
        response = connection.getresponse()
        return response.status, response.read().decode()


def token_of(fleet, name=folder.OPERATOR_TOKEN):
    return fleet.home.read(name).strip()


def test_a_device_hears_its_own_topic_and_no_other(fleet):
    nosy = Caller(fleet, tls_of(fleet.enrol("nosy")), "#", "wayside/down/shy", "wayside/up/+", "$SYS/#")
    shy = Caller(fleet, tls_of(fleet.enrol("shy")), "wayside/down/shy", client_id="nosy")
    nosy.say("wayside/down/shy", b"forged")
    dropped = metrics(fleet)
    nosy.say("wayside/up/shy", b"forged")
    assert not shy.listen().heard and metrics(fleet).keys() == dropped.keys()
    with line_devices([fleet.root / "shy"]):
        wait_for(lambda: fleet.client.device("shy").state == "idle")
    assert nosy.listen().connected, "another device took its client id"
    fleet.wayside("fleet", "set", "nosy", "--tag", "new")  # the coordinator calls it anew
    wait_for(lambda: nosy.listen().heard)
    assert {topic for topic, _ in nosy.heard} == {"wayside/down/nosy"}


def test_the_broker_refuses_whoever_is_not_enrolled(fleet):
    assert Caller(fleet, certified(fleet, Authority.load(fleet.home), "control")).connected
    assert not Caller(fleet, None).connected
    assert not Caller(fleet, trusting(fleet.home.read(folder.AUTHORITY))).connected
    assert not Caller(fleet, certified(fleet, Authority.found("wayside"), "stranger")).connected


def test_revocation_closes_a_live_connection_and_refuses_the_next(fleet):
    states = [fleet.enrol(name) for name in ("stolen", "also-stolen", "honest")]
    callers = [Caller(fleet, tls_of(state)) for state in states]
    assert all(caller.connected for caller in callers)
    fleet.client.revoke("stolen"), fleet.client.revoke("also-stolen")
    wait_for(lambda: not any([caller.listen(0.02).connected for caller in callers[:2]]), limit_s=10)  # noqa: C419
    assert callers[2].listen().connected
    assert [Caller(fleet, tls_of(state)).connected for state in states] == [False, False, True]
    # Even a certificate that no revocation list names is deaf and dumb under a revoked name.
    ghost = Caller(fleet, certified(fleet, Authority.load(fleet.home), "stolen"))
    ghost.say("wayside/up/stolen", bytes(100))
    assert ghost.listen().connected and ("wayside_dropped_total", "unknown sender") not in metrics(fleet)

    enrol(fleet.token("stolen"), states[0])
    with line_devices(states[:1]):
        wait_for(lambda: fleet.client.device("stolen").state == "idle", "the replacement")


def test_a_token_works_once_and_for_one_fleet(fleet):
    token = fleet.token("once")
    with pytest.raises(InputError, match="not the fleet that made this token"):
        enrol(str(replace(Token.parse(token), authority_sha256=bytes(32))), fleet.root / "misled")
    with pytest.raises(InputError, match="not a whole token"):
        enrol(token[:-5], fleet.root / "cut")
    identity = enrol(token, fleet.root / "once").identity
    for state in ("once", "twice"):
        with pytest.raises(InputError, match="already been used"):
            enrol(token, fleet.root / state)
    assert load_credentials(fleet.root / "once").identity == identity
    with pytest.raises(InputError, match="not enrolled"):
        load_credentials(fleet.root / "twice")
    assert not any(identity.secret in file.read_bytes() for file in fleet.home.path.iterdir())


@pytest.mark.parametrize("port", ["api_port", "broker_port"])
def test_a_board_whose_clock_reads_1970_accepts_the_coordinator(fleet, port):
    address = f"127.0.0.1:{getattr(fleet.home.settings, port)}"

    def verdict(at):
        command = ["openssl", "s_client", "-connect", address, "-CAfile", fleet.home / folder.AUTHORITY]
        done = subprocess.run([*command, "-attime", str(at)], input="", capture_output=True, text=True)
        return re.search(r"Verify return code: \d+ \((.*)\)", done.stdout)[1]

    assert verdict(1) == "ok"
    assert verdict(int(time.time()) + 91 * 86_400) == "certificate has expired"


def test_every_call_but_enrolment_needs_a_token(fleet):
    viewer = token_of(fleet, folder.VIEWER_TOKEN)
    public = {one.path for one in OPERATIONS if one.role is Role.ANYONE}
    assert public == {"/v1/authority", "/v1/enrolments", "/v1/renewals"}
    guarded = [(one.method, re.sub(r"{\w+}", "1", one.path)) for one in OPERATIONS if one.path not in public]
    for method, path in [*guarded, ("GET", "/metrics"), ("GET", "/openapi.json")]:
        assert call(fleet, method, path)[0] == call(fleet, method, path, "wrong")[0] == 401, path
        assert call(fleet, method, path, viewer)[0] in ((200, 404) if method == "GET" else (403,)), path
    assert (
        call(fleet, "GET", "/healthz") == call(fleet, "GET", "/readyz") == (200, '{"ok":true,"problems":[]}')
    )
    assert token_of(fleet) not in fleet.log() and viewer not in fleet.log()
    assert all(json.loads(line)["event"] for line in fleet.log().splitlines())


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "/v1/devices", b"{not json", 400),
        ("POST", "/v1/devices", b"\xff" * 9, 400),
        ("POST", "/v1/devices", b"[" * 100_000, 400),
        ("POST", "/v1/devices", b'{"devices": [{"name": "a\\n"}]}', 400),
        ("POST", "/v1/jobs", b'{"plan": {"name": "x", "job": {"rounds": 0}}}', 400),
        ("POST", "/v1/enrolments", iter([bytes(9000)] * 2), 413),
        ("GET", f"/v1/jobs/{10**30}", None, 400),
        ("GET", "/v1/audit?limt=3", None, 400),
        ("POST", "/v1/jobs/99/stop", None, 404),
        ("DELETE", "/v1/jobs", None, 405),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str | int) else "",
)
def test_a_bad_call_is_refused_in_words(fleet, method, path, body, status):
    answer = call(fleet, method, path, token_of(fleet), body)
    assert answer[0] == status and json.loads(answer[1])["error"]


def test_an_oversized_call_is_refused_before_it_is_sent(fleet):
    assert call(fleet, "POST", "/v1/jobs", token_of(fleet), headers={"Content-Length": str(10**9)})[0] == 413


def test_a_caller_that_never_finishes_its_request_is_dropped(fleet, monkeypatch):
    monkeypatch.setattr(server, "PATIENCE_S", 0.2)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(fleet.home / folder.SERVER)
    with socket.create_server(("127.0.0.1", 0)) as listener, server.serving(Starlette(), listener, tls):
        plain = socket.create_connection(listener.getsockname(), timeout=10)
        with fleet.client.remote.tls.wrap_socket(plain, server_hostname="127.0.0.1") as caller:
            caller.sendall(b"GET /healthz HT")
            assert caller.recv(1) == b""


@pytest.mark.slow
def test_a_broker_that_cannot_be_signalled_is_reported(tmp_path):
    with LiveFleet(tmp_path) as fleet:
        fleet.kill_broker()
        copy = shutil.copy(fleet.home / folder.BROKER_CONFIGURATION, tmp_path)
        fleet.spawn("broker", [find_mosquitto(), "-c", copy])
        wait_for(lambda: "cannot signal the broker" in str(fleet.client.fleet().health.problems))
        assert call(fleet, "GET", "/readyz")[0] == 503


def test_the_description_is_valid_openapi_and_points_nowhere_else(fleet):
    validator = pytest.importorskip("openapi_spec_validator")
    _, text = call(fleet, "GET", "/openapi.json", token_of(fleet))
    validator.validate(json.loads(text))
    assert "://" not in text and all(one.path in text for one in OPERATIONS)


def metrics(fleet):
    _, text = call(fleet, "GET", "/metrics", token_of(fleet, folder.VIEWER_TOKEN))
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def test_an_operator_runs_a_job_from_a_list_of_200(fleet):
    rows = [f"rsu-{n:03},{'pilot' if n < 3 else 'later'},<b>Ost</b>,52.{n},4.{n}" for n in range(200)]
    (fleet.root / "units.csv").write_text("\n".join(["name,tags,district,lat,lon", *rows]))
    tokens = list(
        csv.DictReader(
            fleet.wayside("fleet", "enroll", "--csv", fleet.root / "units.csv").stdout.splitlines()
        )
    )
    assert len({row["token"] for row in tokens}) == 200
    for row in tokens[:3]:
        enrol(row["token"], fleet.root / row["name"])
    save_artifact(line_artifact(), fleet.root / "artifact")
    (fleet.root / "job.toml").write_text(  # as for `simulate`
        'rounds = 2\ndevices = 8\n[data]\npaths = ["gone.csv"]\n[privacy]\nmode = "private"\nepsilon = inf\n'
    )
    submit = "job", "submit", fleet.root / "job.toml", "--artifact", fleet.root / "artifact", "--tag", "pilot"
    refused = fleet.wayside(*submit, "--set", "privacy.epsilon=2", "--continuous")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1) and "privacy budget" in refused.stderr
    with line_devices([fleet.root / row["name"] for row in tokens[:3]]):
        job = json.loads(fleet.wayside(*submit, "--wait", "--json").stdout)
    assert (job["state"], job["round"], job["privacy"]["epsilon"]) == ("finished", 2, None)
    assert re.search(
        r"rsu-199 +invited +<b>Ost</b> +later .* not enrolled", fleet.wayside("fleet", "status").stdout
    )
    assert "2 of 2" in fleet.wayside("job", "status", "traffic-pilot").stdout
    assert metrics(fleet)["wayside_job_rounds_total", str(job["id"])] == 2
    assert metrics(fleet)["wayside_devices", "invited"] >= 197


def test_a_second_coordinator_is_refused(fleet):
    done = fleet.wayside("coordinator", "run")
    assert done.returncode == 2 and "already running" in done.stderr


def test_certificates_renew_without_a_restart_and_calls_are_rationed(tmp_path):
    life_s = 6
    with LiveFleet(tmp_path, f"certificate_days={life_s / 86_400}", "limits.public_calls_per_s=1") as fleet:
        state = fleet.enrol("rsu")
        credentials, stale = load_credentials(state), tls_of(state)
        first = x509.load_pem_x509_certificate(credentials.membership.grant.certificate.encode())
        wait_for(lambda: time.time() > first.not_valid_after_utc.timestamp() + 1)
        assert not Caller(fleet, stale).connected
        keep_fresh(state, credentials)
        assert Caller(fleet, credentials.broker.tls).connected and Caller(fleet, tls_of(state)).connected

        assert 429 in (call(fleet, "GET", "/v1/fleet", "guess")[0] for _ in range(200))
        assert fleet.client.fleet().health.ok
        fleet.kill_coordinator()
        keep_fresh(state, load_credentials(state))  # a dead uplink is no error
