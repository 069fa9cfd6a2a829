"""Shares a pool's connections among the threads that read."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine

READERS = 8
READER_WAIT_SECONDS = 0.1


class Readers:
    """Quick reads wait for one of a few pooled connections. Behind slow reads, they open one of their own."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._free = threading.Semaphore(READERS)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        pooled = self._free.acquire(timeout=READER_WAIT_SECONDS)
        try:
            with self._engine.connect() as connection:
                yield connection
        finally:
            if pooled:
                self._free.release()
