import pytest

from edge_agent.tasks.map_matching.maps import read_streets
from tests.town import write_town
from wayside.simulation.cellular.population import Population, write_population


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """The map, and a folder of simulated people on it."""
    roads, folder = write_town(tmp_path_factory.mktemp("town")), tmp_path_factory.mktemp("people")
    write_population(read_streets(roads), folder, Population(dual_sim=6, single_sim=1))
    return roads, folder
