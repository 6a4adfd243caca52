import math

import pytest

from fleet_core.errors import InputError
from wayside.simulation.settings import load_simulation

CLEAN = 'rounds = 7\n[data]\nstart = "2012-03-01"\n[privacy]\nmode = "private"\nepsilon = 2.0\n'


def load(tmp_path, text, *overrides, encoding="utf-8"):
    (tmp_path / "job.toml").write_bytes(text.encode(encoding))
    return load_simulation(tmp_path / "job.toml", overrides)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.replace('"2012-03-01"', "2012-03-01"),
        CLEAN.replace("2.0", "2").replace("7", '"7"'),
        'rounds = 7\ndata.start = "2012-03-01"\nprivacy = { mode = "private", epsilon = 2.0 }',
    ],
)
def test_a_job_file_typed_another_way_means_the_same(tmp_path, text):
    simulation = load(tmp_path, text)
    assert simulation == load(tmp_path, CLEAN)
    assert (simulation.rounds, simulation.data.start, simulation.privacy.budget) == (7, "2012-03-01", 2)


def test_overrides_win_and_inf_turns_noise_off(tmp_path):
    simulation = load(tmp_path, CLEAN, "privacy.epsilon=inf", "baselines=alone, central")
    assert (simulation.privacy.budget, simulation.baselines) == (math.inf, ("alone", "central"))


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("epsilon = 2", "seed=1", r"job.toml: unknown setting 'epsilon'. Did you mean 'privacy.epsilon'"),
        ("[privcy]\nmode = 'private'", "seed=1", r"Did you mean 'privacy.mode'"),
        ("rounds = ", "seed=1", r"job.toml: not valid TOML.*line 1|end of document"),
        ("rounds = 0", "seed=1", r"job.toml: rounds = 0: .*>= 1"),
        ("rounds = 2\nRounds = 3", "seed=1", r"job.toml: 'Rounds' is given twice"),
        ("", "privacy.mode=secret", r"--set: privacy.mode = 'secret': choose one of accountable, private"),
        ("", "privacy.epsilon=nan", r"privacy.epsilon"),
        ("", "privacy.epsilon=0", r"privacy.epsilon"),
        ("", "rounds", r"KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, override, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, override)


def test_a_file_that_is_not_utf8_is_refused_with_the_fix(tmp_path):
    with pytest.raises(InputError, match="Save the settings file as UTF-8"):
        load(tmp_path, CLEAN, encoding="utf-16")
