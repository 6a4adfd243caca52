"""Places that a run's output must not go."""

import os

import pytest

from fleet_core.errors import InputError
from wayside.simulation.output import check_outputs


def test_a_pipe_is_not_replaced_by_the_forecasts(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="a device or a pipe"):
        check_outputs(tmp_path / "run", tmp_path / "pipe", [])
