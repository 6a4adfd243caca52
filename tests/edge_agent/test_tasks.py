import numpy as np
import pytest

from edge_agent.rounds.crowd import Crowd
from edge_agent.rounds.learner import Learner
from edge_agent.tasks.catalog import find_task, load_task_file
from edge_agent.tasks.examples import Examples, Parts, size
from edge_agent.training.engine import Engine
from fleet_core.errors import InputError
from tests.federation import job_with, line_artifact


class Pushing(Examples):
    def __init__(self, push):
        super().__init__(Parts({}, {}, {}))
        self.push = push

    def measure(self, output, batch):
        return {}


class Pusher(Learner):
    def update(self, base, round_):
        return np.full_like(base, self.data.push)


@pytest.mark.parametrize("count", [0, 1, 2, 9, 10, 57])
def test_parts_keep_every_example_once_and_in_order(count):
    for testing in (True, False):
        parts = Parts.in_order({"x": np.arange(count)}, testing)
        assert [*parts.train["x"], *parts.validation["x"], *parts.test["x"]] == list(range(count))
        assert size(parts.test) == (count - int(0.9 * count) if testing else 0)


@pytest.mark.parametrize("push", [1e9, np.nan, -3.0])
def test_one_person_moves_a_shared_device_s_update_by_at_most_the_clip(push):
    job, artifact = (
        job_with("privacy.mode=private", "privacy.unit=subject", "privacy.example_clip=2"),
        line_artifact(),
    )

    def update(*pushes):
        people = {str(n): Pushing(one) for n, one in enumerate(pushes)}
        crowd = Crowd(job, Engine(artifact), artifact.weights, people, Pusher, np.random.default_rng(0))
        return crowd.update(artifact.weights[: artifact.manifest.shared], 0)

    assert np.linalg.norm(update(0.1, 5.0, push) - update(0.1, 5.0)) <= 2 + 1e-5
    assert np.linalg.norm(update(5.0, 5.0)) == pytest.approx(4, rel=1e-3)


def test_a_name_from_a_job_is_never_taken_for_a_file_or_a_module(tmp_path):
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for name in (str(tmp_path / "evil.py"), "os", "examples", "chioce"):
        with pytest.raises(InputError, match="unknown task"):
            find_task(name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"), [("x = 1", "define one subclass"), ("x = 1\n1 / 0", "line 2: ZeroDivisionError")]
)
def test_a_fault_in_a_task_s_file_is_named(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(InputError, match=message):
        load_task_file(tmp_path / "mine.py")
