import pytest

from coordinator.api.requests import Newcomer
from fleet_core.errors import InputError
from wayside.operating.device_list import read_device_list


@pytest.mark.parametrize(
    "data",
    [
        'name,tags,district,lat,lon\nrsu-1,"ring, north",Süd,52.5,4.25\n\n'.encode(),
        "\ufeffName;Tags;District;Latitude;Longitude\r\nrsu-1;ring|north;Süd;52,5;4,25\r\n".encode(),
        "lon\tlat\tdistrict\ttags\tname\n4.25\t52.5\tSüd\tring;north\trsu-1".encode("utf-16"),
    ],
)
def test_lists_are_read_as_spreadsheets_write_them(tmp_path, data):
    (tmp_path / "units.csv").write_bytes(data)
    expected = Newcomer(name="rsu-1", tags=("ring", "north"), district="Süd", lat=52.5, lon=4.25)
    assert read_device_list(tmp_path / "units.csv") == [expected]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "line 1: the heading must have name"),
        ("name,colour\na,red", "line 1: the heading"),
        ("name\n", "no devices"),
        ("name\na\nb\na", "line 4: a is also on line 2"),
        ("name\na/+", "line 2: 'a/\\+' is not a device name"),
        ("name\nCoordinator", "the coordinator's"),
        ("name,tags\na,x,y", "line 2: 3 cells"),
        ("name,lat,lon\na,91,0", "not on Earth"),
        ("name,lat,lon\na,nan,0", "not on Earth"),
        ("name,lat,lon\na,north,0", "lat 'north' is not a number"),
        ("name,lat\na,5", "both lat and lon"),
        ("name,district\na,\x1b[2J", "not a district"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, words):
    (tmp_path / "units.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        read_device_list(tmp_path / "units.csv")
