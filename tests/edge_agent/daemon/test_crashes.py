"""A power cut at every step of the protocol, and a full disk, with the real machines and files in memory."""

import errno
import json
from collections import Counter
from typing import ClassVar

import pytest

from edge_agent.daemon import shelf
from edge_agent.daemon.live_device import LiveDevice
from edge_agent.privacy import ledger
from fleet_core.privacy.release import release_rho
from fleet_core.protocol import messages as m
from tests.edge_agent.daemon.roads import DAY, Street, job_with

VICTIM = "d00"
HEARD = ("Offer", "Bundle", "Model", "Serve", "Train", "Ticket", "Relay", "Unmask", "Trial", "Finish")
SAID = ("Accept", "Status", "Ready", "Volunteer", "Shares", "Upload", "Reveal", "Ballot")
NOISED = job_with("privacy.epsilon=50")


@pytest.fixture
def witness():
    """A device that notes each message, and works out from those what its releases must have cost."""

    class Witness(LiveDevice):
        seen: ClassVar = Counter()
        costs: ClassVar = []

        def receive(self, peer, message, now):
            if isinstance(message, m.Ticket | m.Trial):
                self.terms = message.terms if isinstance(message, m.Ticket) else self.__dict__.get("terms")
                self.ballot = getattr(message, "open_terms", self.__dict__.get("ballot"))
            return self._noted([message], super().receive(peer, message, now))

        def tick(self, now):
            return self._noted([], super().tick(now))

        def _noted(self, heard, outgoing):
            for message in [*heard, *(sent for _, sent in outgoing)] if self.name == VICTIM else []:
                self.seen[type(message).__name__] += 1
                if isinstance(message, m.Upload | m.Ballot):
                    terms = self.terms if isinstance(message, m.Upload) else self.ballot
                    self.costs.append(release_rho(terms, NOISED.privacy))
            return outgoing

    return Witness


def check_nothing_lost_or_doubled(street, witness):
    street.finish().wait(5)
    unit = street.boot(0)
    accounts = json.loads((unit.folder / "ledger.json").read_text())["accounts"]
    assert accounts["1/device"]["rho"] == pytest.approx(sum(witness.costs), rel=1e-9)
    assert unit.device.ledger.job_epsilon(1, NOISED.privacy) <= 50
    counts = unit.store.counts()
    assert (counts.stored, counts.repeated, unit.store.series().values.size) == (4 * DAY, 0, 4 * DAY)
    assert street.run.round == NOISED.rounds
    assert street.run.versions.number > 0
    assert unit.bulletin().model.version == street.run.versions.served_number


@pytest.mark.parametrize(
    ("step", "delivered"), [*((step, False) for step in HEARD + SAID), *((step, True) for step in SAID)]
)
def test_the_job_finishes_after_a_power_cut_at_any_step(tmp_path, witness, step, delivered):
    """The cut comes as the device hears or says the step. Its last frames are lost, or `delivered`."""
    street = Street(tmp_path, NOISED, kind=witness)
    endpoint = street.endpoints[VICTIM]
    street.tamper = lambda sender, _, frame: [] if sender == VICTIM and witness.seen[step] else [frame]
    if delivered:
        street.tamper = lambda _, __, frame: [frame]
    street.units[VICTIM].keep_house = lambda keep=street.units[VICTIM].keep_house: (
        witness.seen[step] or keep()
    )
    street.run_until(lambda: witness.seen[step], limit_s=100)
    for recipient, frame in endpoint.poll(street.now) if delivered else []:
        street.endpoints[recipient].receive(VICTIM, frame, street.now)
    street.tamper = lambda _, __, frame: [frame]
    street.boot(0)
    check_nothing_lost_or_doubled(street, witness)


def test_on_a_full_disk_nothing_unpaid_is_sent_and_the_job_goes_on_once_there_is_room(
    tmp_path, witness, monkeypatch
):
    def full(path, data, write=ledger.write_durably):
        if VICTIM in path.parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    street = Street(tmp_path, NOISED, kind=witness)
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "write_durably", full)
        patch.setattr(shelf, "write_durably", full)
        street.wait(100)
        assert witness.seen["Relay"] == witness.seen["Decline"] == 1
        assert not witness.seen["Upload"]
        assert "No space left" in street.run.declined[VICTIM]
        assert "No space left" in street.units[VICTIM].shelf.problem
        assert street.units[VICTIM].bulletin().model
    check_nothing_lost_or_doubled(street, witness)
