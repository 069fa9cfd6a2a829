"""S3, Google Cloud Storage and Azure, through obstore, which finds credentials where each one's own tools do.

obstore's threads do not survive a fork, and it cannot start new ones. A child that used it after its parent had would
hang, and could crash the parent, whose sockets it shares. Such a child runs this file as a program, and asks that.
So the file imports nothing of ours.
"""

import pickle
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

SHORT_BYTES = 8 * 1024 * 1024
SHORT_TRANSFER = timedelta(seconds=15)
LONG_TRANSFER = timedelta(minutes=5)


class Cloud:
    def __init__(self, url: str) -> None:
        self._url = url
        self._clients: dict[timedelta, Any] = {}

    def _client(self, size: int = 0) -> Any:
        """obstore is imported at the first use, so that a parent which only forks workers has never loaded it."""
        timeout = LONG_TRANSFER if size > SHORT_BYTES else SHORT_TRANSFER
        if timeout not in self._clients:
            from obstore.store import from_url

            # Plain HTTP is used only for an endpoint that the environment gives as http://.
            options: Any = {"timeout": timeout, "connect_timeout": timedelta(seconds=3), "allow_http": True}
            retries: Any = {"max_retries": 1, "retry_timeout": timeout}
            self._clients[timeout] = from_url(self._url, client_options=options, retry_config=retries)
        return self._clients[timeout]

    def put(self, name: str, parts: Iterable[bytes]) -> None:
        whole = b"".join(parts)
        # A multipart upload that a crash cut short would leave parts that no sweep of ours can see.
        self._client(len(whole)).put(name, whole, use_multipart=False)

    def get(self, name: str, size: int) -> bytes | memoryview:
        return memoryview(self._client(size).get(name).bytes())

    def delete(self, names: Sequence[str]) -> None:
        try:
            self._client().delete(list(names))
        except FileNotFoundError:  # Some stores object to a name that they do not have, and stop there.
            for name in names:
                with suppress(FileNotFoundError):
                    self._client().delete(name)

    def close(self) -> None:
        self._clients.clear()


class CloudApart:
    """A `Cloud` in a process of its own, which ends when this one does."""

    def __init__(self, url: str) -> None:
        self._url, self._lock = url, threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def put(self, name: str, parts: Iterable[bytes]) -> None:
        self._ask("put", name, list(parts))

    def get(self, name: str, size: int) -> bytes | memoryview:
        content: bytes = self._ask("get", name, size)
        return content

    def delete(self, names: Sequence[str]) -> None:
        self._ask("delete", list(names))

    def _ask(self, *request: object) -> Any:
        with self._lock:
            process = self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
            assert process.stdin and process.stdout
            try:
                pickle.dump((self._url, *request), process.stdin)
                process.stdin.flush()
                reply = pickle.load(process.stdout)
            except BaseException:  # Its reply may be half read.
                self.close()
                raise
        if isinstance(reply, OSError):
            raise reply
        return reply

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


def _serve() -> None:
    cloud = None
    with suppress(EOFError, BrokenPipeError):
        while True:
            url, verb, *arguments = pickle.load(sys.stdin.buffer)
            cloud = cloud or Cloud(url)
            try:
                reply = getattr(cloud, verb)(*arguments)
            except Exception as error:
                reply = (FileNotFoundError if isinstance(error, FileNotFoundError) else OSError)(str(error))
            pickle.dump(bytes(reply) if isinstance(reply, memoryview) else reply, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            del arguments, reply


if __name__ == "__main__":
    _serve()
