import pytest

from edge_agent.tasks.map_matching.maps import read_streets
from tests.town import write_town


@pytest.fixture(scope="session")
def town_file(tmp_path_factory):
    return write_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="session")
def streets(town_file):
    return read_streets(town_file)
