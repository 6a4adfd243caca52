import numpy as np
import pandas as pd
import pytest

from wayside.tuning.jobs import Given


@pytest.fixture
def readings(tmp_path):
    wave = 50 + 15 * np.sin(np.arange(600)[:, None] * 2 * np.pi / 96 + np.arange(4))
    table = pd.DataFrame(
        (wave + np.random.default_rng(0).normal(0, 1, wave.shape)).round(2), columns=list("abcd")
    )
    table.insert(0, "time", pd.date_range("2025-03-03", periods=600, freq="15min"))
    table.to_csv(tmp_path / "speed.csv", index=False)
    return tmp_path / "speed.csv"


@pytest.fixture
def given(readings):
    return Given(flags={"data.paths": [str(readings)]})
