import datetime as dt

import pytest

from firmware_profiles import load_profile, profile_names
from firmware_profiles.catalog import recognize
from fleet_core.errors import InputError

HEAD = 'name = "mine"\narchitecture = "aarch64"\n'


def own(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return load_profile(tmp_path / "mine.toml")


def test_every_built_in_profile_loads_under_its_file_name():
    names = ["phone", "pi-zero-2w", "pi3", "pi4", "pi5", "rsu-arm", "rsu-x86"]
    assert [load_profile(name).name for name in profile_names()] == names


@pytest.mark.parametrize("name", ["pi-zero-2w", "pi3", "pi4", "pi5"])
def test_a_pi_cites_its_sources_and_pauses_before_its_firmware_throttles(name):
    assert load_profile(name).sources
    assert load_profile(name).heat.pause_c < 80


@pytest.mark.parametrize(
    ("model", "machine", "name"),
    [
        ("Raspberry Pi Zero 2 W Rev 1.0\0", "aarch64", "pi-zero-2w"),
        ("Raspberry Pi 3 Model B Plus Rev 1.3\0", "aarch64", "pi3"),
        ("Raspberry Pi 4 Model B Rev 1.4\0", "aarch64", "pi4"),
        ("Raspberry Pi Compute Module 5 Rev 1.0\0", "aarch64", "pi5"),
        ("NXP i.MX8MPlus EVK board\0", "aarch64", "rsu-arm"),
        ("", "x86_64", "rsu-x86"),
    ],
)
def test_a_board_is_recognized(model, machine, name):
    assert recognize(model, machine).name == name


def test_a_32_bit_system_is_refused():
    with pytest.raises(InputError, match="64-bit"):
        recognize("Raspberry Pi 4 Model B Rev 1.4", "armv7l")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="pi4, pi5"):
        load_profile("pi6")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('name = "mine"', "architecture"),
        (HEAD + "format = 2", "format"),
        (HEAD + "[heat]\npause = 70", "heat.pause_c"),
        (HEAD + "[heat]\npause_c = 60", "resume_c below"),
        (HEAD + "[cpu]\nthreads = 2", "more threads than cores"),
        (HEAD + "[memory]\ntotal_mib = 256", "limit_mib <="),
        (HEAD + "[link]\nmonthly_mb = nan", "monthly_mb"),
        (HEAD + 'quiet_hours = ["7-9"]', "22:00-06:30"),
        ('name = "../x"\narchitecture = "aarch64"', "name"),
    ],
)
def test_a_bad_profile_is_refused_with_its_place_and_fix(tmp_path, text, words):
    with pytest.raises(InputError, match=words) as refusal:
        own(tmp_path, text)
    assert "mine.toml" in str(refusal.value)


def test_quiet_hours_may_pass_midnight(tmp_path):
    profile = own(tmp_path, HEAD + 'quiet_hours = ["22:00-02:00", "07:00-09:00"]')
    assert [hour for hour in range(24) if profile.quiet_span(dt.time(hour))] == [0, 1, 7, 8, 22, 23]
