import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault(
    "OMP_NUM_THREADS", "1"
)  # or torch's idle threads spin, while other tests want the cores

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which the project does not ship."""
    if not os.environ.get("WAYSIDE_DATA"):
        pytest.skip("set WAYSIDE_DATA to the folder of real data sets (see docs/data.md)")
    return Path(os.environ["WAYSIDE_DATA"]).resolve()
