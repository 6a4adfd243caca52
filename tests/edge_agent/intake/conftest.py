from pathlib import Path

import pytest

from edge_agent.intake.reader import read_series
from edge_agent.intake.settings import DataSettings
from fleet_core.errors import InputError


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes or rows to a file."""

    def save(content, name="data.csv"):
        if not isinstance(content, str | bytes):
            content = "".join(",".join(map(str, row)) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    """Reads paths, or content that it saves first."""

    def read(*sources, **settings):
        paths = [source if isinstance(source, Path) else save(source) for source in sources]
        return read_series(paths, DataSettings(**settings))

    return read


@pytest.fixture
def refusal(read):
    """The message with which the content is refused."""

    def refusal(*sources, **settings):
        with pytest.raises(InputError) as caught:
            read(*sources, **settings)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal
