"""`wayside data inspect` on check-ins and traces whose entropies are known in closed form."""

import json
import math

import numpy as np
import pytest
from typer.testing import CliRunner

from fleet_core.errors import InputError
from wayside.cli.data import app
from wayside.inspection.kinds import kind_of


def inspect(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def checkins(tmp_path):
    """Ann goes to four places once each, and Bob to one of them three times."""
    visits = [("ann", place) for place in "abcd"] + [("bob", "a")] * 3
    rows = [f"{who},{place},2024-03-{18 + n} 08:00,\x1b[2J" for n, (who, place) in enumerate(visits)]
    (tmp_path / "visits.csv").write_text("\n".join(["user,venue,time,category", *rows]))
    return tmp_path / "visits.csv"


def test_json_gives_entropies_and_sparsity(checkins):
    found = json.loads(inspect(checkins, "--json"))
    assert (found["kind"], found["people"], found["places"], found["records"]) == ("check-ins", 2, 4, 7)
    assert (found["start"], found["end"]) == ("2024-03-18T08:00:00", "2024-03-24T08:00:00")
    assert [found["horizontal_entropy"][key] for key in ("least", "mean", "most")] == [0, 1, 2]
    assert found["vertical_entropy"]["most"] == pytest.approx(2 - 0.75 * math.log2(3))
    assert found["vertical_entropy_unnormalized"]["mean"] == 0.5
    assert (found["sparsity"], found["people_per_place"], found["places_per_person"]) == (3 / 8, 1.25, 2.5)


def test_the_page_shows_no_control_codes(checkins):
    page = inspect(checkins)
    assert "7 records" in page
    assert "\x1b" not in page


def test_a_job_file_says_what_its_paths_hold(checkins):
    job = checkins.with_name("job.toml")
    job.write_text('task = "next-place"\nrounds = 3\n[data]\npaths = "visits.csv"\nrepeats = "keep"\n')
    assert json.loads(inspect("--job", job, "--json"))["people"] == 2


def test_options_for_traffic_are_refused(checkins):
    with pytest.raises(InputError, match="for traffic"):
        inspect(checkins, "--heatmap", checkins.with_suffix(".png"))


@pytest.mark.parametrize("step_s", [5, 20])
def test_a_traces_entropy_does_not_depend_on_its_sampling_rate(tmp_path, step_s):
    """Two kilometres due north cross eight or nine squares."""
    rows = [f"ann,{1_700_000_000 + t},{0.0101 + t * 4 / 111_195:.6f},0.0011" for t in range(0, 501, step_s)]
    (tmp_path / "fixes.csv").write_text("\n".join(["user,time,lat,lon", *rows]))
    found = json.loads(inspect(tmp_path / "fixes.csv", "--json"))
    assert (found["kind"], found["step_seconds"], found["places"]) == ("traces", step_s, 9)
    assert found["horizontal_entropy"]["mean"] == pytest.approx(math.log2(9))


@pytest.mark.parametrize(
    "header", ["time,device,lat,lon,speed", "time,location_id,lat,lon,flow", "time,place,lat,lon,count"]
)
def test_traffic_tables_with_positions_stay_traffic(tmp_path, header):
    (tmp_path / "a.csv").write_text(
        f"{header}\n2024-03-18 08:00,A1,52.5,13.4,50\n2024-03-18 09:00,A1,52.5,13.4,7\n"
    )
    assert kind_of([tmp_path / "a.csv"]) == "traffic"


def test_counts_of_three_sensors_stay_traffic(tmp_path):
    np.save(tmp_path / "flow.npy", np.random.default_rng(0).poisson(3, (300, 3)))
    assert kind_of([tmp_path / "flow.npy"]) == "traffic"


def test_published_sets_are_recognized(real_data):
    kinds = [kind_of([real_data / name]) for name in ("foursquare_nyc_stan", "checkins_marc", "poi_gowalla")]
    assert (kinds, kind_of([real_data / "los_loop"])) == (["check-ins"] * 3, "traffic")
