"""A live device follows its person's file."""

import contextlib
import os
from types import SimpleNamespace

import pytest

from edge_agent.daemon.people_duty import PeopleDuty
from edge_agent.tasks.choice import TASK
from fleet_core.errors import InputError
from tests.commuters import Commuters, settings_with


def test_every_change_counts_as_new_records_and_a_broken_file_as_none(tmp_path):
    path = Commuters(1, 3).write(tmp_path / "t.csv")
    duty = PeopleDuty(TASK, settings_with(f"data.paths={path}").data, contextlib.nullcontext)
    seen = [duty.newest_s]
    for people in (2, 3, 4):
        os.utime(Commuters(people, 3).write(path), (1e9, 1e9))  # as a copy that keeps its dates
        duty._look()
        seen.append(duty.newest_s)
    assert seen == sorted(set(seen))
    path.write_text("id,picked\n1,")
    duty._look()
    assert (duty.newest_s, duty.describe()["people"]) == (seen[-1], 4)
    assert "t.csv" in duty.describe()["problems"][0]


def test_a_task_that_fails_on_a_record_declines_the_job_without_quoting_it(tmp_path):
    class Brittle(type(TASK)):
        def prepare(self, records, context):
            raise KeyError("12 Elm Street")

    path = Commuters(1, 3).write(tmp_path / "t.csv")
    duty = PeopleDuty(Brittle(), settings_with(f"data.paths={path}").data, contextlib.nullcontext)
    with pytest.raises(InputError, match="do not fit") as refusal:
        duty.prepare(SimpleNamespace(task="choice"), None)
    assert "Elm" not in str(refusal.value) and "Elm" in duty.describe()["problems"][0]
