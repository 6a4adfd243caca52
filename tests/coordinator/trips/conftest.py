import pytest

from tests.town_transit import town_settings


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAYSIDE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="package")
def town(tmp_path_factory):
    return town_settings(tmp_path_factory.mktemp("town"))
