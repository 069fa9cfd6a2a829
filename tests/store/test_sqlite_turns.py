import sqlite3

import pytest

from orchestrator.model.errors import Busy
from orchestrator.store.connections.database import Database
from orchestrator.store.connections.file_lock import turn


def test_on_an_older_sqlite_a_writer_keeps_other_processes_out_until_its_commit_has_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 2))
    database, lock = Database(f"sqlite:///{tmp_path}/flows.db"), f"{tmp_path}/flows.db-lock"
    with database.write(), pytest.raises(Busy), turn(lock, 0):
        pass
    with turn(lock, 0):
        database.close()
