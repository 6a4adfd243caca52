"""Traffic forecasts, usual speeds and GTFS-Realtime, from files, a real web server, a real agent and Mosquitto."""

import http.server
import json
import socket
import subprocess
import threading
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from google.protobuf.json_format import ParseDict
from google.transit.gtfs_realtime_pb2 import FeedMessage
from msgspec.structs import replace

from coordinator.broker.process import find_mosquitto
from coordinator.trips.planner import open_planner
from coordinator.trips.settings import BrokerSettings, CostSettings, StreetSettings, TrafficSettings
from fleet_core.errors import InputError
from hwtests.studies.agent_rig import AgentProcess, until
from tests.coordinator.trips.asking import TUESDAY, ask, first_ride, request, times
from tests.live import free_ports
from tests.town import at

BERLIN = ZoneInfo("Europe/Berlin")
EIGHT = int(datetime(2026, 5, 12, 8, tzinfo=BERLIN).timestamp())
BUS = {"trip_id": "1-out", "start_time": "08:00:00", "start_date": "20260512"}


def updates(*trips, made=EIGHT):
    entities = [{"id": str(i), "trip_update": one} for i, one in enumerate(trips)]
    message = {"header": {"gtfs_realtime_version": "2.0", "timestamp": made}, "entity": entities}
    return ParseDict(message, FeedMessage()).SerializeToString()


def at_stops(*stops, trip=BUS):
    return {"trip": trip, "stop_time_update": list(stops)}


def late(sequence, seconds):
    return {"stop_sequence": sequence, "departure": {"delay": seconds}}


@pytest.mark.parametrize(
    ("update", "expected", "delay_s"),
    [
        (at_stops(late(1, 120)), ("08:02:00", "08:06:00"), 120),
        (at_stops(late(2, 120), late(4, 70)), ("08:00:00", "08:05:10"), 0),
        (at_stops({"stop_id": "44", "arrival": {"time": EIGHT + 200}}), ("08:00:00", "08:05:20"), 0),
        (
            at_stops(late(1, 30), {"stop_sequence": 4, "schedule_relationship": "NO_DATA"}),
            ("08:00:30", "08:04:00"),
            30,
        ),
        ({"trip": {"trip_id": "1-out", "start_time": "08:00:00"}, "delay": 60}, ("08:01:00", "08:05:00"), 60),
        (at_stops(late(1, 200), trip=BUS | {"start_time": "07:50:00"}), ("08:00:00", "08:04:00"), None),
        (at_stops(late(1, 900)), ("08:10:00", "08:14:00"), None),  # overtaken
        (at_stops(late(1, -30)), ("08:10:00", "08:14:00"), None),  # gone already
        ({"trip": BUS | {"schedule_relationship": "CANCELED"}}, ("08:10:00", "08:14:00"), None),
        (
            {"trip": BUS | {"schedule_relationship": "CANCELED", "start_date": "20260513"}},
            ("08:00:00", "08:04:00"),
            None,
        ),
        (at_stops({"stop_sequence": 5, "schedule_relationship": "SKIPPED"}), ("08:00:00", "08:09:15"), 0),
        (at_stops({"stop_sequence": 2, "arrival": {"time": 2**62}}), ("08:00:00", "08:04:00"), None),
        (at_stops(late(1, 60), trip=BUS | {"trip_id": "unknown"}), ("08:00:00", "08:04:00"), None),
    ],
)
def test_rides_follow_trip_updates(town, tmp_path, update, expected, delay_s):
    (tmp_path / "live.pb").write_bytes(updates(update))
    settings = replace(
        town,
        realtime=(f"bus={tmp_path / 'live.pb'}",),
        transit=replace(town.transit, walk_m=510, transfers=0),
    )
    ride = first_ride(settings)
    assert (times(ride), ride.legs[0].delay_s, ride.live) == (expected, delay_s, delay_s is not None)


def test_stale_updates_are_not_believed_and_the_traveller_is_told(town, tmp_path):
    (tmp_path / "live.pb").write_bytes(updates(at_stops(late(1, 120)), made=EIGHT - 3600))
    plan = ask(replace(town, realtime=(str(tmp_path / "live.pb"),)), (4, 0), (4, 8), modes=("transit",))
    assert times(plan.options[0])[0] == "08:00:00" and "Live updates are missing" in plan.notes[0]


@pytest.mark.parametrize("data", [b"", b"<html>Sign in</html>"])
def test_a_file_that_is_not_realtime_is_refused(town, tmp_path, data):
    (tmp_path / "live.pb").write_bytes(data)
    with pytest.raises(InputError, match=r"live\.pb: not GTFS-Realtime"):
        first_ride(replace(town, realtime=(str(tmp_path / "live.pb"),)))


def test_an_address_is_polled_with_its_key_and_an_outage_is_survived(town, tmp_path, caplog):
    served = {"data": updates(at_stops(late(1, 60)))}

    class Agency(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            data = served["data"] if self.headers["x-api-key"] == "secret" else b""
            self.send_response(200 if data else 503)
            self.end_headers()
            self.wfile.write(data)

    with http.server.HTTPServer(("127.0.0.1", 0), Agency) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        (tmp_path / "headers.toml").write_text(f'["{host}"]\nx-api-key = "secret"')
        live = {"realtime": (f"http://{host}/trips?key=secret",), "headers": str(tmp_path / "headers.toml")}
        with open_planner(replace(town, poll_s=0.1, **live)) as planner:

            def delay_s():
                return planner.plan(request((4, 0), (4, 8), modes=("transit",))).options[0].legs[0].delay_s

            assert delay_s() == 60
            served["data"] = b""
            until(lambda: "503" in caplog.text, "the outage to be reported")
            assert delay_s() == 60 and "secret" not in caplog.text
            served["data"] = updates(at_stops(late(1, 90)))
            until(lambda: delay_s() == 90, "the new delay")
        server.shutdown()


def with_traffic(town, folder, **traffic):
    """One sensor, on the eastbound side of the avenue. It speaks for the two blocks from column 3 to column 5."""
    lat, lon = at(4, 3.9)
    (folder / "sensors.csv").write_text(f"sensor,lat,lon,bearing\nA1/east,{lat},{lon},90\n")
    return replace(
        town,
        traffic=TrafficSettings(sensors=str(folder / "sensors.csv"), reach_m=200, **traffic),
        streets=StreetSettings(junction_s=0, parking_s=0),
        costs=CostSettings(congestion_per_km=0, delay_per_hour=9),
        poll_s=0.1,
    )


def bulletin(folder, speeds, unit="km/h", stale=False):
    steps = [f"{TUESDAY}08:{5 * i:02}:00" for i in range(len(speeds))]
    sensor = {"sensor": "A1/east", "last_time": TUESDAY + "07:55:00", "last_value": 60, "stale": stale}
    sensors = [sensor | {"times": steps, "forecast": speeds}]
    (folder / "f.json").write_text(
        json.dumps({"format": 1, "quantity": "speed", "unit": unit, "sensors": sensors})
    )
    return (str(folder / "f.json"),)


def drive(settings, depart, start=(4, 3), end=(4, 5)):
    return ask(settings, start, end, depart, ("car",)).options[0]


def test_car_times_follow_the_forecast_for_the_moment_of_passing(town, tmp_path):
    settings = with_traffic(town, tmp_path, forecasts=bulletin(tmp_path, [30, 20, 3]))
    slow = drive(settings, TUESDAY + "08:00")
    assert (slow.duration_s, slow.live, slow.congestion_cost) == (60, True, 0.3)  # 4 x 30 s at 9 an hour
    assert drive(settings, TUESDAY + "08:04:30").duration_s == 30 + 45
    assert drive(settings, TUESDAY + "08:00", (4, 5), (4, 3)).duration_s == 30
    detour = drive(settings, TUESDAY + "08:10")
    assert (detour.duration_s, detour.distance_m) == (120, 1000)
    later = drive(settings, TUESDAY + "09:00")
    assert (later.duration_s, later.live, later.congestion_cost) == (30, False, 0)


def test_units_are_converted_and_never_guessed_and_silent_sensors_are_left_out(town, tmp_path):
    def seconds(**more):
        return drive(
            with_traffic(town, tmp_path, forecasts=bulletin(tmp_path, [20, 20], **more)), TUESDAY + "08:00"
        ).duration_s

    assert (seconds(unit="mph"), seconds(stale=True)) == (56, 30)
    with pytest.raises(InputError, match="its unit is not known"):
        seconds(unit="")


def test_usual_speeds_hold_by_way_direction_and_hour(town, tmp_path):
    rows = "way,speed_kmh,direction,days,hour\n104,20,forward,weekday,8\n104,36,,,\n999,5,,,"
    (tmp_path / "speeds.csv").write_text(rows)
    settings = with_traffic(town, tmp_path, speeds=str(tmp_path / "speeds.csv"))
    departures = [TUESDAY + "08:00", TUESDAY + "09:00", "2026-05-16T08:00"]
    assert [drive(settings, one).duration_s for one in departures] == [90, 50, 50]
    assert drive(settings, departures[0], (4, 5), (4, 3)).duration_s == 50


def test_a_real_agents_forecasts_reach_the_planner_by_http_and_by_mqtt(town, tmp_path):
    try:
        program, (port,) = find_mosquitto(), free_ports(1)
    except InputError as error:
        pytest.skip(str(error))
    (tmp_path / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
    overrides = "uplink=false", "data.quantity=speed", "data.unit=km/h", "data.timezone=Europe/Berlin"
    agent = AgentProcess(tmp_path / "state", *overrides, "mqtt.host=127.0.0.1", f"mqtt.port={port}")
    with (
        subprocess.Popen([program, "-c", tmp_path / "broker.conf"], stderr=subprocess.DEVNULL) as broker,
        agent,
    ):
        try:
            until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, "the broker")
            agent.start().ready()
            now = datetime.fromtimestamp(time.time(), BERLIN)
            moments = [(now - timedelta(minutes=5 * i)).isoformat() for i in range(20)][::-1]
            assert agent.push([{"sensor": "A1/east", "time": one, "value": 20} for one in moments]) == 200
            sources = [{"forecasts": (f"http://{agent.address}/forecast",)}]
            sources.append({"mqtt": BrokerSettings(host="127.0.0.1", port=port), "unit": "km/h"})
            for source in sources:
                with open_planner(with_traffic(town, tmp_path, **source)) as planner:
                    trip = request((4, 3), (4, 5), (now + timedelta(minutes=20)).isoformat(), ("car",))
                    until(lambda: planner.plan(trip).options[0].duration_s == 90, "the jam", 30)  # noqa: B023
        finally:
            broker.terminate()


def test_a_misspelt_column_is_refused_rather_than_ignored(town, tmp_path):
    (tmp_path / "speeds.csv").write_text("way,speed_kmh,hours\n104,20,8")
    with pytest.raises(InputError, match="unknown column 'hours'"):
        drive(with_traffic(town, tmp_path, speeds=str(tmp_path / "speeds.csv")), TUESDAY + "09:00")
