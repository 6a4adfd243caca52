import sqlite3
import stat

import pytest

from coordinator.home import folder
from coordinator.home.backup import back_up, restore
from coordinator.home.founding import found_fleet
from coordinator.home.settings import CoordinatorSettings
from coordinator.store.database import Store, StoreUnwritable
from coordinator.store.migrations import MIGRATIONS
from fleet_core.errors import InputError
from fleet_core.settings import load_settings


@pytest.fixture
def home(tmp_path):
    return found_fleet(tmp_path / "fleet", CoordinatorSettings())


def test_only_the_owner_can_read_a_fleet(home, tmp_path):
    back_up(home, tmp_path / "backup")
    files = [
        home.path,
        tmp_path / "backup",
        *home.path.iterdir(),
        *restore(tmp_path / "backup", tmp_path / "b").path.iterdir(),
    ]
    assert [file.name for file in files if stat.S_IMODE(file.stat().st_mode) & 0o077] == [folder.AUTHORITY]


def test_settings_given_at_the_start_are_read_back(tmp_path):
    settings = load_settings(
        CoordinatorSettings, None, ["host=fleet.example.org", "limits.devices=9", "bind=::"]
    )
    assert found_fleet(tmp_path, settings).settings == settings


@pytest.mark.parametrize(
    ("host", "listens"), [("localhost", "127.0.0.1"), ("::1", "::1"), ("fleet.example.org", "0.0.0.0")]
)
def test_it_listens_beyond_loopback_only_when_given_a_public_host(host, listens):
    assert CoordinatorSettings(host=host).listen_on == listens


@pytest.mark.parametrize(
    "setting",
    ["host=https://x.org", "host=0.0.0.0", "host=a b", "fleet=a/b", "fleet=#", "api_port=8883", "bind=here"],
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        load_settings(CoordinatorSettings, None, [setting])


def test_a_fleet_is_never_overwritten(home, tmp_path):
    key = home.read(folder.AUTHORITY_KEY)
    back_up(home, tmp_path / "backup")
    for overwrite in (
        lambda: found_fleet(home.path, CoordinatorSettings()),
        lambda: restore(tmp_path / "backup", home.path),
        lambda: back_up(home, home / folder.AUTHORITY_KEY),
    ):
        with pytest.raises(InputError):
            overwrite()
    assert home.read(folder.AUTHORITY_KEY) == key


@pytest.mark.parametrize("spoil", [lambda data: data[:-40], lambda data: data[:400] + bytes(50) + data[450:]])
def test_a_damaged_backup_restores_nothing(home, tmp_path, spoil):
    back_up(home, tmp_path / "backup")
    (tmp_path / "backup").write_bytes(spoil((tmp_path / "backup").read_bytes()))
    with pytest.raises(InputError, match="backup"):
        restore(tmp_path / "backup", tmp_path / "new")
    assert not list(tmp_path.glob("new/*"))


def test_a_store_migrates_forward_and_is_refused_by_an_older_release(home):
    later = (*MIGRATIONS, "ALTER TABLE fleet ADD COLUMN motto TEXT DEFAULT 'onward'")
    for _ in range(2):
        with Store(home / folder.STORE, migrations=later) as store:
            assert store.value("SELECT motto FROM fleet") == "onward"
    with pytest.raises(InputError, match="newer Wayside"):
        Store(home / folder.STORE)


def test_a_migration_that_fails_changes_nothing(home):
    with pytest.raises(InputError):
        Store(home / folder.STORE, migrations=(*MIGRATIONS, "DROP TABLE audit; DROP TABLE nothing"))
    with Store(home / folder.STORE) as store:
        assert store.value("SELECT action FROM audit") == "fleet.init"


def test_a_transaction_that_runs_out_of_room_leaves_no_trace(home):
    with Store(home / folder.STORE) as store:
        store.execute(f"PRAGMA max_page_count = {store.value('PRAGMA page_count')}")
        with pytest.raises(StoreUnwritable, match="full"), store.transaction():
            store.execute("UPDATE fleet SET last_job_id = 7")
            store.execute("INSERT INTO audit VALUES (NULL, 0, '', '', '', ?)", "x" * 100_000)
        assert store.value("SELECT last_job_id FROM fleet") == 0


def test_another_file_is_not_taken_for_a_store(tmp_path):
    (tmp_path / "text").write_text("not a database at all" * 100)
    sqlite3.connect(tmp_path / "other").execute("CREATE TABLE t (x)").connection.close()
    for name in ("text", "other", "missing"):
        with pytest.raises(InputError, match="estore a backup"):
            Store(tmp_path / name)
