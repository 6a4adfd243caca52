"""`wayside trips`, as its users meet it."""

import json
import os
import re
import socket
import ssl
import subprocess
import sys
import zipfile
from datetime import datetime

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from msgspec.structs import replace
from starlette.applications import Starlette
from starlette.routing import Mount

from coordinator.api.server import serving
from coordinator.home.authority import alternative_names, pem
from coordinator.trips.planner import Planner
from coordinator.trips.settings import LimitSettings
from coordinator.trips.web import trips_app
from hwtests.studies.agent_rig import MAIN
from tests.coordinator.trips.asking import decode
from tests.town import at, write_town
from wayside.cli.main import main

TRIP = {
    "origin": dict(zip(("lat", "lon"), at(4.123, 0.2), strict=True)),
    "destination": dict(zip(("lat", "lon"), at(7.9, 7.1), strict=True)),
    "depart": "2026-05-12T08:17",
}


def mounted(settings):
    with (
        trips_app(settings) as app,
        socket.create_server(("127.0.0.1", 0)) as listener,
        serving(Starlette(routes=[Mount("/trips", app)]), listener, None),
        httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/trips", trust_env=False
        ) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client(town):
    yield from mounted(replace(town, limits=LimitSettings(calls_per_s=1000)))


@pytest.fixture
def strict_client(town):
    yield from mounted(replace(town, limits=LimitSettings(calls_per_s=0.001, plans_per_s=0.001)))


def test_a_plan_holds_every_mode_and_may_not_be_stored(client):
    answer = client.post("/plan", json=TRIP)
    assert answer.headers["Cache-Control"] == "no-store"
    assert {option["mode"] for option in answer.json()["options"]} == {"walk", "bike", "car", "transit"}
    assert answer.json()["depart"] == "2026-05-12T08:17:00+02:00"
    info = client.get("/info").json()
    assert (info["timezone"], info["first_day"], info["last_day"]) == (
        "Europe/Berlin",
        "2024-01-01",
        "2035-12-31",
    )
    assert client.post("/plan", json=TRIP | {"depart": info["default_depart"]}).status_code == 200


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("sao joao", "Avenida São João"),
        ("Av. JOÃO, 120", "Avenida São João"),
        ("hopital", "Hôpital Général"),
        ("hoptial general", "Hôpital Général"),
        ("acai", "Parque Açaí"),
        ("stop 4 6", "Stop 4-6"),
        ("", None),
        ("' OR 1=1; <zzz>", None),
    ],
)
def test_search_is_blind_to_accents_and_forgives_slips(client, text, name):
    places = client.post("/search", json={"text": text}).json()["places"]
    assert (places[0]["name"] if places else None) == name


def test_a_tapped_point_gets_its_streets_name(client):
    lat, lon = at(4.05, 2.5)
    assert client.post("/nearest", json={"lat": lat, "lon": lon}).json()["name"] == "Avenida São João"


def test_the_map_holds_streets_water_and_parks_and_is_sent_once(client):
    answer = client.get("/map")
    drawing = answer.json()
    (avenue,) = drawing["roads"]["primary"]
    assert decode(avenue)[-1] == pytest.approx(at(4, 8), abs=1e-5)
    assert (len(drawing["water"]), len(drawing["parks"]), len(drawing["roads"]["residential"])) == (1, 1, 18)
    assert {"Long River", "Avenida São João"} <= {label["name"] for label in drawing["labels"]}
    lines = [
        *drawing["water"][0],
        *drawing["parks"][0],
        *(one for some in drawing["roads"].values() for one in some),
    ]
    assert min(len(decode(line)) for line in [*lines, *drawing["rail"], *drawing["rivers"]]) >= 2
    assert answer.headers["Content-Encoding"] == "gzip"
    assert client.get("/map", headers={"Accept-Encoding": "identity"}).json() == drawing
    assert client.get("/map", headers={"If-None-Match": answer.headers["ETag"]}).status_code == 304


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (json.dumps(TRIP | {"origin": {"lat": 0, "lon": 0}}), 422, "off the map"),
        (json.dumps(TRIP | {"depart": "2019-05-12T08:00"}), 422, "outside the timetables"),
        (json.dumps(TRIP | {"origin": {"lat": "nan", "lon": 0}}), 400, "origin.lat"),
        (json.dumps(TRIP | {"modes": ["rocket"]}), 400, "modes"),
        (json.dumps(TRIP | {"departure": "08:00"}), 400, "unknown field"),
        ('{"origin":{"x":' + "[" * 4000, 400, "not understood"),
        (b"\xff", 400, "not understood"),
        (" " * 5000, 413, "4,096 bytes"),
    ],
    ids=range(8),
)
def test_a_bad_request_gets_a_sentence(client, body, status, message):
    answer = client.post("/plan", content=body)
    assert answer.status_code == status and message in answer.json()["error"]


def test_plans_and_calls_are_rationed(strict_client):
    assert [strict_client.post("/plan", json=TRIP).status_code for _ in range(2)] == [200, 429]
    assert [strict_client.get("/info").status_code for _ in range(4)] == [200, 200, 200, 429]


def test_a_failure_is_logged_without_the_request(client, monkeypatch, caplog):
    def fail(_self, point, _what):
        raise KeyError(point)

    monkeypatch.setattr(Planner, "anchor", fail)
    assert client.post("/plan", json=TRIP).status_code == 500
    assert "KeyError" in caplog.text and str(TRIP["origin"]["lat"]) not in caplog.text


def test_the_server_speaks_tls_and_writes_nothing_about_requests(town, tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=planner")
    draft = x509.CertificateBuilder(
        name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2099, 1, 1)
    )
    certificate = draft.add_extension(alternative_names(["127.0.0.1"]), False).sign(key, SHA256())
    (tmp_path / "chain.pem").write_bytes(pem(certificate))
    (tmp_path / "key.pem").write_bytes(pem(key))
    trusting = ssl.create_default_context(cafile=tmp_path / "chain.pem")
    command = [
        sys.executable,
        "-c",
        MAIN,
        "trips",
        "serve",
        "--osm",
        town.osm,
        "--gtfs",
        *town.gtfs,
        "--port",
        "0",
        *("--certificate", "chain.pem", "--key", "key.pem"),
    ]
    home = os.environ | dict.fromkeys(("HOME", "TMPDIR", "WAYSIDE_CACHE"), str(tmp_path))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=home, **pipes) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"https://\S+", line)))
            before = files()
            with httpx.Client(base_url=address, trust_env=False, verify=trusting) as client:
                answers = [
                    client.post("/plan", json=TRIP | more) for more in ({}, {"depart": "soon"}, {"x": 1})
                ]
                answers += [
                    client.post("/search", json={"text": "hopital"}),
                    client.get("/plan?from=48.1,11.1"),
                ]
        finally:
            server.terminate()
        assert [answer.status_code for answer in answers] == [200, 422, 400, 200, 405]
        assert (server.stdout.read(), server.wait(), files()) == ("", 0, before)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (
            ["plan", "--from", "stop 4 0", "--to", "{},{}".format(*at(4, 8)), "--at", "2026-05-12 08:00"],
            0,
            "bus 1 to Stop 4-8, at 08:04",
        ),
        (["plan", "--from", "acai", "--to", "hopital", "--mode", "walk", "--json"], 0, '"mode":"walk"'),
        (["plan", "--from", "Atlantis", "--to", "acai"], 2, "--from Atlantis: no street, stop or place"),
        (["plan", "--from", "-48.0, 11.0", "--to", "acai"], 2, "the origin is off the map"),
        (
            ["plan", "--from", "acai", "--to", "hopital", "--gtfs", "absent.zip"],
            2,
            "absent.zip: No such file",
        ),
        (["plan", "--from", "acai", "--to", "hopital", "--set", "transit.walk=3"], 2, "transit.walk_m"),
        (["serve", "--host", "0.0.0.0"], 2, "in the clear"),
        (["serve", "--key", "key.pem"], 2, "without --certificate"),
        (["serve", "--certificate", __file__], 2, "Give a PEM chain"),
    ],
)
def test_the_command_line(town, monkeypatch, capfd, words, status, said):
    monkeypatch.setattr(
        sys, "argv", ["wayside", "trips", *words, "--data", town.osm.removesuffix("town.osm")]
    )
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == status and said in "".join(capfd.readouterr())


def test_a_folder_may_hold_its_feed_unpacked(town, tmp_path, monkeypatch, capfd):
    write_town(tmp_path)
    with zipfile.ZipFile(town.gtfs[0]) as packed:
        packed.extractall(tmp_path / "bus")
    trip = ["--from", "stop 4 0", "--to", "stop 4 8", "--at", "2026-05-12 08:00"]
    monkeypatch.setattr(sys, "argv", ["wayside", "trips", "plan", *trip, "--data", str(tmp_path)])
    with pytest.raises(SystemExit):
        main()
    assert "bus 1 to Stop 4-8, at 08:04" in capfd.readouterr().out
