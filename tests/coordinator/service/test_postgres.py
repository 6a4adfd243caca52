import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from coordinator.home import folder
from coordinator.home.backup import back_up, restore
from coordinator.home.moving import alone_in, move_store
from coordinator.home.settings import Keep
from coordinator.store import audit, history
from coordinator.store.database import Store
from coordinator.store.migrations import TABLES
from fleet_core.errors import InputError
from tests.live import free_ports
from tests.rig import Rig


class Server:
    def __init__(self, programs, place):
        self.programs, self.data, (self.port,), self.databases = programs, place / "data", free_ports(1), 0
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self.user:
            shutil.chown(place, self.user)
        self.run("initdb", "-D", self.data, "-U", "city", "--no-sync", "-A", "trust", "-E", "UTF8")
        self.start()

    def run(self, program, *words):
        command = [self.programs / program, *map(str, words)]
        subprocess.run(command, user=self.user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -F"
        self.run("pg_ctl", "start", "-D", self.data, "-o", options, "-l", self.data / "log")

    def crash(self):
        self.run("pg_ctl", "stop", "-D", self.data, "-m", "immediate")

    def new_database(self):
        self.databases += 1
        self.run("createdb", "-h", "127.0.0.1", "-p", self.port, "-U", "city", f"fleet{self.databases}")
        return f"postgresql://city:hush@127.0.0.1:{self.port}/fleet{self.databases}"


@pytest.fixture(scope="module")
def server():
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)  # noqa: PTH207
    if not found:
        pytest.skip("no PostgreSQL: apt install postgresql")
    with tempfile.TemporaryDirectory() as place:
        server = Server(Path(found).resolve().parent, Path(place))
        yield server
        server.crash()


def contents(path):
    with Store(path) as store:
        return {
            table: store.rows(f"SELECT * FROM {table} ORDER BY {', '.join(key)}")
            for table, key in TABLES.items()
        }


def moved(rig, server):
    rig.service.store.close()
    before, url = contents(rig.home / folder.STORE), server.new_database()
    move_store(rig.home, url)
    assert contents(url) == before
    rig.restart()
    return url


def test_the_list_of_tables_is_the_schema_s(tmp_path):
    with Store(tmp_path / "store", create=True) as store:
        found = store.rows("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    assert {row["name"] for row in found} == set(TABLES)


def test_a_fleet_moves_in_mid_job_outlives_a_crash_of_the_server_and_comes_back_by_a_backup(server, tmp_path):
    rig = Rig(tmp_path / "fleet", 5)
    for number in range(40):  # more than a page of the copy
        rig.token(f"Boxed-{number}" if number % 2 else f"boxed{number}")
    job_id = rig.submit("rounds=12", "promotion.every=2")
    rig.reach_round(job_id, 3)
    url = moved(rig, server)
    rig.reach_round(job_id, 6)
    server.crash()
    rig.run_until(lambda: rig.service.door.fault)
    assert "hush" not in rig.service.door.fault
    server.start()
    detail = rig.finish(job_id)
    assert [one.round for one in detail.rounds] == list(range(1, 13))
    served = rig.run(job_id).versions.served.copy()
    rig.restart()
    assert rig.job(job_id).job.state == "finished"
    row, store = rig.service.jobs.rows[job_id], rig.service.store
    assert np.array_equal(np.frombuffer(history.weights(store, job_id, row.served), "<f4"), served)
    rig.service.roll_back(job_id, None)
    assert rig.job(job_id).job.served < detail.job.served
    rig.service.revoke("d00")
    rig.service.tidy()
    with store.transaction():
        history.prune(store, row, Keep(rounds=10), 0)
        audit.note(store, 0, "operator", "test", "a\0b ? TEXT")
    assert len(history.rounds(store, job_id, 100)) == 10
    assert audit.latest(store, 1)[0].subject == "a\ufffdb ? TEXT"

    back_up(rig.home, tmp_path / "backup")
    again = contents(restore(tmp_path / "backup", tmp_path / "again") / folder.STORE)
    assert all(
        again[table] == rows
        for table, rows in contents(url).items()
        if table in ("models", "rounds", "parts")
    )


def test_a_move_that_cannot_be_made_leaves_the_store_where_it_was(server, tmp_path):
    first, second = Rig(tmp_path / "first", 1), Rig(tmp_path / "second", 2)
    taken, before = moved(first, server), contents(second.home / folder.STORE)
    closed = f"postgresql://city:hush@127.0.0.1:{free_ports(1)[0]}/fleet"
    for url, message in (
        (taken, "already holds a fleet"),
        (closed, "stays where it was"),
        ("mysql://x", "give the"),
    ):
        with pytest.raises(InputError, match=message) as refusal:
            move_store(second.home, url)
        assert "hush" not in str(refusal.value)
    with alone_in(second.home), pytest.raises(InputError, match="Stop it first"):
        move_store(second.home, server.new_database())
    assert contents(second.home / folder.STORE) == before
    assert len(contents(taken)["devices"]) == 1
