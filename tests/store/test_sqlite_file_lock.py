"""Before 3.51.3, SQLite can corrupt a file if one process commits while another checkpoints, as a commit may."""

import sqlite3
import subprocess
import sys

from sqlalchemy import Engine, event

from orchestrator import Orchestrator, Start, graph

TRY_THE_LOCK = "import fcntl, sys; fcntl.flock(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


@graph
def empty(start: Start) -> None: ...


def test_a_writer_keeps_other_processes_out_through_its_commit_if_this_sqlite_needs_that(tmp_path):
    path, seen, watching = tmp_path / "flows.db", [], False

    def others_are_kept_out():
        other = subprocess.run([sys.executable, "-I", "-c", TRY_THE_LOCK, f"{path}-lock"], capture_output=True)
        return b"BlockingIOError" in other.stderr

    def on_statement(statement):
        if watching and statement == "COMMIT":
            seen.append(others_are_kept_out())

    def trace(connection, _):
        connection.set_trace_callback(on_statement)

    event.listen(Engine, "connect", trace)
    try:
        with Orchestrator(empty, database_url=f"sqlite:///{path}") as engine:
            engine.start(empty())
            watching = True
            engine.start(empty())
            watching = False
            assert set(seen) == {sqlite3.sqlite_version_info < (3, 51, 3)}
        assert not others_are_kept_out()
    finally:
        event.remove(Engine, "connect", trace)
