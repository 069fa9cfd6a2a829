import sqlite3

import pytest
from filelock import FileLock, Timeout

from orchestrator.store.database import Database


def test_on_an_older_sqlite_a_writer_keeps_other_processes_out_until_its_commit_has_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 2))
    database, other = Database(f"sqlite:///{tmp_path}/flows.db"), FileLock(tmp_path / "flows.db-lock", timeout=0)
    with database.write(), pytest.raises(Timeout):
        other.acquire()
    with other:
        database.close()
