"""The guards on writing a card. Disks are plain files, and lsblk's answer is made up."""

import os

import pytest

from firmware_profiles.flash import card
from fleet_core.errors import InputError
from tests.firmware_profiles.cards import disk_entry


@pytest.fixture
def disk(tmp_path, monkeypatch):
    entry = disk_entry(tmp_path / "sdb", 4 << 20)
    monkeypatch.setattr(card, "list_disks", lambda: [entry])
    return entry


@pytest.fixture
def image(tmp_path):
    (tmp_path / "image").write_bytes(os.urandom(2 << 20) + bytes(1 << 20) + b"end")
    return tmp_path / "image"


def holding(*mounts):
    return {
        "children": [
            {"path": "p1", "mountpoints": [None], "children": [{"path": "lv", "mountpoints": mounts}]}
        ]
    }


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (holding("/snap", "/"), "system disk"),  # removable, as on a Pi that runs this
        (holding("[SWAP]"), "system disk"),
        (holding("/media/ann/bootfs"), "unmount it first"),
        ({"rm": False}, "not removable"),
        ({"type": "loop"}, "not a whole disk"),
        ({"ro": True}, "read-only"),
        ({"size": 3 << 20}, "too small"),
        ({"path": "elsewhere"}, "not a disk"),
        ({"serial": "another"}, "another disk"),
    ],
)
def test_a_disk_is_checked_again_at_the_moment_of_writing(tmp_path, disk, image, change, words):
    confirmed = card.find_card(tmp_path / "sdb")
    disk.update(change)
    with pytest.raises(InputError, match=words):
        card.write_card(image, confirmed)
    assert set((tmp_path / "sdb").read_bytes()) == {0xFF}


def test_a_link_or_a_partition_does_not_hide_the_system_disk(tmp_path, disk):
    disk["children"] = [{"path": str(tmp_path / "sdb1"), "mountpoints": [None]}]
    (tmp_path / "by-id").symlink_to(tmp_path / "sdb1")
    with pytest.raises(InputError, match="not a whole disk"):
        card.find_card(tmp_path / "by-id")
    disk["children"].append({"path": "sdb2", "mountpoints": ["/"]})
    with pytest.raises(InputError, match="system disk"):
        card.find_card(tmp_path / "by-id")


def test_every_byte_reaches_the_card_zeros_too(tmp_path, disk, image):
    card.write_card(image, card.find_card(tmp_path / "sdb"))
    assert (tmp_path / "sdb").read_bytes().startswith(image.read_bytes())


def test_a_card_that_loses_data_is_left_with_no_partition_table(tmp_path, disk, image, monkeypatch):
    monkeypatch.setattr(os, "posix_fadvise", lambda file, *_: os.pwrite(file, b"lost", 5 << 19))
    with pytest.raises(InputError, match="does not read back"):
        card.write_card(image, card.find_card(tmp_path / "sdb"))
    assert not any((tmp_path / "sdb").read_bytes()[: 1 << 20])
