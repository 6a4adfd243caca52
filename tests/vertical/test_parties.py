import dataclasses
import itertools
import shutil
from collections import defaultdict

import dp_accounting
import numpy as np
import pytest
from msgspec.structs import replace

from edge_agent.privacy.policy import Policy
from edge_agent.vertical.half import Half
from edge_agent.vertical.release import GRID
from edge_agent.vertical.rows import read_rows
from edge_agent.vertical.seat import Seat
from edge_agent.vertical.task import Holding, VerticalData
from fleet_core.errors import InputError
from fleet_core.lockstep.member import Silent
from fleet_core.vertical.plan import Pair, Parties, Plan
from tests.vertical.rig import ONE_PAIR, TWO_PAIRS, converse, parties_for, table_holdings, table_plan, train

SMALL = ("rounds=2", "training.batch_size=8", "data.encoders=shared")
# 0-9 have A and B, 10-19 have B and C, 20-22 have one card each, and 23 has all three.
PEOPLE = {
    "a": [*range(10), 20, 23],
    "b": [*range(20), 21, 23],
    "c": [*range(10, 20), 22, 23, 99],
    "ab": range(30),
    "bc": range(30),
}


@pytest.fixture(scope="module")
def plain():
    return table_plan(*TWO_PAIRS, *SMALL, "privacy.epsilon=inf", "data.sums=masks")


@pytest.fixture(scope="module")
def noised(plain):
    return changed(plain, privacy=replace(plain.terms.job.privacy, epsilon=None))


def changed(plan, **fields):
    terms = {key: fields.pop(key) for key in list(fields) if key in plan.terms.__struct_fields__}
    return dataclasses.replace(
        plan, terms=replace(plan.terms, job=replace(plan.terms.job, **fields), **terms)
    )


def weights_of(parties):
    return {name: party.state.weights.tolist() for name, party in parties.items() if name != "cloud"}


def crash_at(number):
    letters = itertools.count()

    def tap(sender, recipient, topic, content):
        if topic.endswith(("models", "maps", "gradients", "done")) and next(letters) >= number:
            raise Silent("killed")

    return tap


def test_all_end_with_one_model_whether_by_bgv_and_rsa_or_by_masks_and_the_curve(plain, tmp_path):
    held = table_holdings(**PEOPLE)
    masked = weights_of(train(plain, held, tmp_path / "masks"))
    assert masked == weights_of(train(changed(plain, sums="bgv", intersection="rsa"), held, tmp_path / "bgv"))
    assert len({tuple(one) for one in masked.values()}) == 1
    assert (np.array(masked["a"]) != plain.artifact.weights).all()


def test_each_party_is_sent_only_what_the_docs_say(plain, tmp_path):
    heard, cases, keys = defaultdict(list), defaultdict(list), defaultdict(set)

    def tap(sender, recipient, topic, content):
        if topic == "cases":
            cases[sender, recipient] += [int(case.person) for case in content if case]
        elif topic.startswith("key for") and content.opening:
            keys[topic] |= {sender, recipient}
        elif hasattr(content, "senders"):
            heard[recipient, topic.removeprefix("sum of ")].append(content.senders)

    train(plain, table_holdings(**PEOPLE), tmp_path, tap)
    assert set(heard["ab", "feature maps"]) == {("a", "b")} and set(heard["bc", "feature maps"]) == {
        ("b", "c")
    }
    assert set(heard["ab", "middle models"]) == {("ab", "bc")}
    assert keys == {"key for middle models": {"ab", "bc"}, "key for bottom models": {"a", "b", "c"}}
    once = {  # in each of the two epochs, and at one middle only
        ("ab", "a"): [*range(10), 20, 23],
        ("ab", "b"): [*range(10), 21, 23],
        ("bc", "b"): [*range(10, 20)],
        ("bc", "c"): [*range(10, 20), 22],
    }
    assert {way: sorted(told) for way, told in cases.items()} == {way: sorted(2 * once[way]) for way in once}


@pytest.mark.parametrize("encoders", ["shared", "own"])
def test_a_crash_at_any_point_of_a_step_changes_nothing(plain, tmp_path, encoders):
    plan, held = changed(plain, encoders=encoders), table_holdings(**PEOPLE)
    expected = weights_of(train(plan, held, tmp_path / "whole"))
    for number in range(14, 48, 3):
        cut = train(plan, held, tmp_path / str(number), crash_at(number))
        assert cut["a"].state.steps < 4
        resumed = train(plan, held, tmp_path / str(number))
        assert weights_of(resumed) == expected and resumed["a"].state.steps == 4


def test_a_step_tried_again_draws_no_new_noise_and_costs_nothing(noised, tmp_path):
    held = table_holdings(**PEOPLE)
    cut = train(
        noised, held, tmp_path, crash_at(22 * 3 + 12)
    )  # in the last step, once the middles have drawn
    drawn = {name: dict(cut[name].progress.stored.uploads) for name in held}
    assert 3 in drawn["ab"] or 3 in drawn["bc"]
    resumed = train(noised, held, tmp_path)
    for name in held:
        assert drawn[name].items() <= resumed[name].progress.stored.uploads.items() | {
            (1, drawn[name].get(1))
        }
        assert resumed[name].release.epsilon == pytest.approx(8, abs=1e-6)


def test_the_noise_that_is_added_gives_the_promised_epsilon(noised, tmp_path):
    release = parties_for(noised, table_holdings(**PEOPLE), tmp_path)["a"].release
    spread = release.encode(np.zeros(200_000, np.float32)).std()
    accountant = dp_accounting.rdp.RdpAccountant()
    accountant.compose(dp_accounting.GaussianDpEvent(spread / GRID), 3 * noised.terms.job.rounds)
    assert 7.7 < accountant.get_epsilon(1e-5) < 8.15


def test_one_person_moves_a_gradient_by_no_more_than_the_clip(plain):
    rng, weights, people = np.random.default_rng(0), plain.artifact.weights, list("pppqr")
    columns, slopes = rng.normal(size=(5, 2)), rng.normal(size=(5, 4)).astype(np.float32)
    for half, batch in (
        (Half(plain.artifact, False), {"columns": columns}),
        (Half(plain.artifact, True), {"label": np.ones(5)}),
    ):
        whole = half.gradient(weights, batch, slopes, people, 0.01)[0]
        rest = half.gradient(weights, {k: v[3:] for k, v in batch.items()}, slopes[3:], people[3:], 0.01)[0]
        assert np.linalg.norm(whole - rest) == pytest.approx(0.01, rel=1e-3)


def test_two_operators_without_common_users_train_horizontally_or_say_why_not(tmp_path):
    plan = table_plan(*ONE_PAIR, *SMALL, "privacy.epsilon=inf")
    held = table_holdings(a=range(10), b=range(10, 20), ab=range(20))
    parties = train(plan, held, tmp_path / "shared")
    assert (parties["ab"].people, parties["ab"].shared_people) == (20, 0)
    assert "horizontally" in parties["ab"].notes[0]
    assert weights_of(parties)["a"] == weights_of(parties)["b"] != plan.artifact.weights.tolist()
    with pytest.raises(InputError, match="no common users"):
        train(changed(plan, encoders="own"), held, tmp_path / "own")


def test_a_pair_without_people_holds_nobody_up(plain, tmp_path):
    parties = train(plain, table_holdings(**PEOPLE | {"bc": [500]}), tmp_path)
    assert "adds nothing" in parties["bc"].notes[0]
    assert weights_of(parties)["c"] == weights_of(parties)["a"]


def test_parties_that_disagree_stop_before_any_exchange(plain, tmp_path):
    held = table_holdings(**PEOPLE)
    parties = parties_for(plain, held, tmp_path) | {
        "cloud": parties_for(changed(plain, sums="bgv"), {}, tmp_path)["cloud"]
    }
    with pytest.raises(InputError, match="different plans"):
        converse(plain, {name: party.work for name, party in parties.items()})
    with pytest.raises(InputError, match="different public data"):
        train(plain, {name: Holding(one.held, name.encode()) for name, one in held.items()}, tmp_path)


def test_training_does_not_resume_on_other_people_or_lost_state(noised, tmp_path):
    held = table_holdings(**PEOPLE)
    train(noised, held, tmp_path, crash_at(70))
    with pytest.raises(InputError, match="have changed"):
        train(noised, table_holdings(**PEOPLE | {"ab": range(1, 30)}), tmp_path)
    (tmp_path / "a/progress").unlink()
    with pytest.raises(InputError, match="ledger shows"):
        train(noised, held, tmp_path)
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(InputError, match="a has lost its progress"):
        train(noised, held, tmp_path)


@pytest.mark.parametrize(
    "policy",
    [
        Policy(lockstep="never"),
        Policy(lockstep="always", lifetime_epsilon=20, unit="subject"),
        Policy(lockstep="always", least_cohort=7),
    ],
)
def test_the_owners_policy_has_the_last_word(noised, policy):
    with pytest.raises(InputError, match="may not take part"):
        Seat("a", noised.terms, noised.terms.parties.everyone, policy)


def test_a_saved_plan_keeps_noise_off_or_on(plain, noised, tmp_path):
    for plan, noise in ((plain, False), (noised, True)):
        plan.save(tmp_path)
        assert (
            Plan.load(tmp_path).digest == plan.digest
            and Plan.load(tmp_path).terms.job.privacy.noised == noise
        )
    (tmp_path / "plan.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        Plan.load(tmp_path)


@pytest.mark.parametrize(
    ("pairs", "cloud", "fault"),
    [
        ((), None, "no pairs"),
        (("mab", "nbc"), None, "cloud"),
        (("mab",), "a", "two roles"),
        (("maa",), None, "different"),
    ],
)
def test_impossible_pairs_are_refused(pairs, cloud, fault):
    with pytest.raises(InputError, match=fault):
        Parties(tuple(Pair(one[0], (one[1], one[2])) for one in pairs), cloud)


def test_a_repeated_id_counts_once_or_is_left_out(plain, tmp_path):
    rows = [
        "phone;y;x",
        "(202) 555-0101;1,5;2",
        "+12025550101;1,5;2",
        "2025550102;1;1",
        "202.555.0102;1;9",
        ";3;3",
    ]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    found = read_rows(VerticalData(paths=(str(tmp_path / "t.csv"),)), plain)
    assert {person: row.tolist() for person, row in found.people.items()} == {"12025550101": [2, 1.5]}
    assert [note.partition(", ")[2][:19] for note in found.notes] == [
        "line 5: ids that ar",
        "line 6: rows withou",
    ]
