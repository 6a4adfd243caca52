import contextlib

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.rounds.events import RoundClosed, SurvivorsFixed
from coordinator.rounds.versions import Holding, Versions
from edge_agent.privacy.policy import Policy
from fleet_core.errors import ProtocolError
from fleet_core.identity.keys import COORDINATOR
from fleet_core.protocol import messages as m
from fleet_core.protocol.replica import apply_patches
from tests.federation import Federation, job_with, line_artifact, overhear


@pytest.mark.parametrize(("devices", "sizes"), [(3, [3]), (7, [7]), (8, [4, 4]), (14, [4, 5, 5])])
def test_a_fleet_learns_in_cohorts_that_take_in_the_leftovers(devices, sizes):
    federation = Federation(job_with(), devices).finish()
    assert sorted(len(fixed.survivors) for fixed in federation.of(SurvivorsFixed)[: len(sizes)]) == sizes
    assert [closed.round for closed in federation.of(RoundClosed)] == list(range(1, 11))
    assert federation.miss() < 0.35
    assert not any(endpoint.dropped for endpoint in federation.endpoints.values())


def test_every_device_ends_with_exactly_the_promoted_weights():
    federation = Federation(job_with(), 5).finish()
    served = federation.run.versions.served
    for device in federation.devices.values():
        np.testing.assert_array_equal(device.participants[1].served.weights[: served.size], served)


def test_personal_weights_differ_between_devices_and_are_never_uploaded():
    federation = Federation(job_with("compression.keep=1", "rounds=3"), 4)
    ticketed = overhear(federation, "d00")
    federation.finish()
    assert {one.terms.count for _, one in ticketed if isinstance(one, m.Ticket)} == {
        line_artifact().manifest.size - 1
    }
    assert (
        len({float(device.participants[1].served.weights[-1]) for device in federation.devices.values()}) == 4
    )


def test_two_devices_upload_nothing():
    federation = Federation(job_with(), 2)
    heard = overhear(federation)
    federation.run_until(lambda: federation.now > 500)
    assert {type(message) for _, message in heard} == {m.Accept, m.Ready}


def test_the_same_seed_gives_the_same_model_under_different_masks():
    runs = [Federation(job_with("rounds=3"), 8) for _ in range(2)]
    heard = [overhear(federation) for federation in runs]
    np.testing.assert_array_equal(*(federation.finish().run.versions.served for federation in runs))
    first, second = ({message.vector for _, message in own if isinstance(message, m.Upload)} for own in heard)
    assert len(first) == 24
    assert not first & second


def test_adam_on_the_server_also_learns():
    job = job_with("server.optimizer=adam", "server.learning_rate=2", "rounds=15")
    assert Federation(job, 4).finish().miss() < 0.5


def test_a_stuck_cohort_does_not_hold_up_the_others():
    federation = Federation(job_with("timing.answer_s=500", "timing.linger_s=5", "timing.gather_s=5"), 8)
    machine = federation.devices["d00"]
    receive = machine.receive
    machine.receive = lambda peer, message, now: (
        [] if isinstance(message, m.Ticket) else receive(peer, message, now)
    )
    federation.run_until(lambda: federation.run.round >= 3)
    assert federation.now < 100
    assert federation.run.versions.number == 3


def test_a_job_finishes_on_a_network_that_loses_repeats_and_damages_frames():
    federation, rng = Federation(job_with("timing.answer_s=300"), 8), np.random.default_rng(1)
    federation.tamper = lambda sender, recipient, frame: [[], [frame] * 2, [frame[:-9], frame], [frame]][
        rng.integers(4)
    ]
    federation.finish()
    assert federation.miss() < 0.35
    assert federation.coordinator.dropped.keys() >= {"forged frame", "replayed frame"}


@pytest.mark.parametrize("step", [m.Train, m.Ticket, m.Relay, m.Unmask, m.Trial])
def test_a_device_that_restarts_at_any_step_rejoins_and_is_summed_at_most_once_a_round(step):
    federation = Federation(job_with(), 5)
    heard = overhear(federation, "d00")
    federation.run_until(lambda: sum(isinstance(message, step) for _, message in heard) >= 1)
    reborn = federation.boot(0, Policy())
    federation.finish()
    assert sum("d00" in fixed.survivors for fixed in federation.of(SurvivorsFixed)) in range(7, 11)
    assert reborn.participants[1].served.number == federation.run.versions.served_number > 0


def test_a_device_far_behind_gets_a_snapshot_and_one_just_behind_gets_patches():
    rng = np.random.default_rng(0)
    versions = Versions(1, job_with(), rng.normal(size=5000).astype(np.float32))
    for _ in range(9):
        before = versions.published
        versions.publish(rng.normal(0, 0.1, 5000).astype(np.float32))
    [near], [far] = (versions.catch_up(Holding(held, None, 3)) for held in (8, 2))
    np.testing.assert_array_equal(apply_patches(before, near.patches, 5000), versions.published)
    np.testing.assert_allclose(apply_patches(None, far.patches, 5000), versions.published, atol=0.05)
    assert (far.base, len(far.patches[0].data) < 5500, len(near.patches[0].data) < 2200) == (None, True, True)
    assert np.std(versions.weights - versions.published) < 0.05  # the patches' error does not pile up


@pytest.fixture(scope="module")
def transcript():
    federation = Federation(job_with("rounds=1"), 9)
    heard = overhear(federation), overhear(federation, "d00")
    federation.finish()
    return [[message for peer, message in own if peer in ("d00", COORDINATOR)] for own in heard]


@given(data=st.data())
@settings(max_examples=40)
def test_mangled_and_misplaced_messages_from_a_member_never_stop_a_job(transcript, data):
    federation = Federation(job_with("rounds=2", "timing.gather_s=2", "timing.answer_s=2"), 5)
    for _ in range(data.draw(st.integers(0, 14))):
        federation.turn()
    for messages, name, peer, kind in zip(
        transcript, (COORDINATOR, "d00"), ("d00", COORDINATOR), (m.ToCoordinator, m.ToDevice), strict=True
    ):
        for message in data.draw(st.lists(st.sampled_from(messages), max_size=8)):
            wire = bytearray(msgspec.msgpack.encode(message))
            for _ in range(data.draw(st.integers(0, 2))):
                wire[data.draw(st.integers(0, min(len(wire) - 1, 120)))] = data.draw(st.integers(0, 255))
            with contextlib.suppress(msgspec.MsgspecError, UnicodeDecodeError, ProtocolError):
                decoded = msgspec.msgpack.decode(wire, type=kind)
                answers = federation.endpoints[name].machine.receive(peer, decoded, federation.now)
                federation.coordinator.machine.post([one for one in answers if isinstance(one[1], m.Bundle)])
    assert federation.finish().run.round == 2
    assert np.isfinite(federation.run.versions.served).all()
