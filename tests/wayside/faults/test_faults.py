import numpy as np
import pytest

from coordinator.rounds.terms import update_terms
from edge_agent.intake.series import Series
from edge_agent.tasks.traffic import LAGS
from edge_agent.tasks.traffic.cleaning import clean
from fleet_core.errors import InputError
from fleet_core.job.spec import Job
from fleet_core.kernels.prune import Mask
from wayside.simulation.faults import backdoor, detectors
from wayside.simulation.faults.coalition import Coalition
from wayside.simulation.faults.forger import Forger
from wayside.simulation.faults.settings import Faults
from wayside.simulation.settings import load_simulation

SIZE, JOB = 4000, Job()
MASK = Mask(SIZE, JOB.compression.keep, 0)
TERMS = update_terms(JOB, 4, 3, MASK, 10.0, np.inf)
UPDATES = np.random.default_rng(0).normal(0.05, 0.2, (8, SIZE)).astype(np.float32)
KEPT = UPDATES[:, MASK.indices()]


def forged(attack, **faults):
    """In clips."""
    coalition = Coalition(Faults(attack=attack, **faults))
    for number, update in enumerate(UPDATES):
        coalition.confide(str(number), update)
        coalition.sit(str(number), number // 2)
    forger = Forger("0", coalition, JOB, SIZE, np.random.default_rng(0))
    return forger.update(UPDATES[0], TERMS).vector * TERMS.step / TERMS.clip


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize(
    ("share", "devices", "count"), [(0.08, 12, 1), (0.2, 100, 20), (0.01, 8, 1), (0, 8, 0), (1, 3, 3)]
)
def test_the_share_of_hostile_devices_is_rounded_but_never_to_none(share, devices, count):
    assert len(set(Faults(hostile=share).choose([str(number) for number in range(devices)], seed=0))) == count


def test_an_unknown_attack_is_refused():
    with pytest.raises(InputError, match=r"faults\.attack"):
        load_simulation(None, ["faults.attack=flipp"])


@pytest.mark.parametrize(
    ("attack", "direction", "norm"),
    [
        ("scale", KEPT[0], 10),
        ("flip", -KEPT[0], 1),
        ("collude", -KEPT.mean(axis=0), 1),
        ("collude-fill", -KEPT.mean(axis=0), 14**0.5 / 2),
    ],
)
def test_forgeries_have_their_direction_and_norm(attack, direction, norm):
    assert cosine(forged(attack), direction) > 0.95
    assert np.linalg.norm(forged(attack)) == pytest.approx(
        norm, rel=0.12
    )  # the ring trims the largest values


def test_a_little_is_enough_shifts_every_weight_by_its_deviation_up_to_the_clip():
    assert cosine(forged("alie") - KEPT.mean(axis=0) / TERMS.clip, -KEPT.std(axis=0)) > 0.95
    assert np.linalg.norm(forged("alie")) == pytest.approx(1, rel=0.05)


def test_only_the_ring_limits_a_forgery():
    largest = np.abs(forged("scale", strength=1e6)).max() * TERMS.clip / TERMS.step
    assert largest == pytest.approx(2 ** (TERMS.bits - 1) - 1)


@pytest.mark.parametrize("fault", [detectors.miscalibrated, detectors.stuck])
def test_detector_faults_get_past_cleaning(fault):
    steps = np.arange(2000)
    values = (50 + 10 * np.sin(steps / 20))[:, None].astype(np.float32)
    series = Series(("a",), values, (300 * steps).astype("datetime64[s]"), 300)
    faulty = fault(series, np.random.default_rng(0)).values
    assert np.abs(faulty - values).mean() > 5
    assert np.isfinite(clean(faulty, 300, 1200).readings).mean() > 0.99


class Windows:
    examples = subjects = 1

    def sample(self, count, rng):
        features = np.hstack([rng.normal(size=(count, LAGS)), np.zeros((count, LAGS))])
        return {"features": features, "change": np.zeros((count, 12))}


def test_the_backdoor_works_on_a_model_fitted_to_poisoned_examples_and_on_no_other():
    def success_after(data):
        batch = data.sample(400, np.random.default_rng(1))
        slopes = np.linalg.lstsq(batch["features"], batch["change"])[0]
        return backdoor.success_rate(Windows(), lambda batch: batch["features"] @ slopes)

    assert (success_after(backdoor.Poisoned(Windows())), success_after(Windows())) == (1, 0)
