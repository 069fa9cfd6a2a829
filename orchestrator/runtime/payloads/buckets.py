"""The object store that ORCHESTRATOR_PAYLOAD_URL names. An object is written once, under a name of its own."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from orchestrator.model.errors import SettingsError, Unavailable
from orchestrator.runtime.loops import Trouble
from orchestrator.settings import redact

SHORT_BYTES = 8 * 1024 * 1024
SHORT_TRANSFER = timedelta(seconds=15)
LONG_TRANSFER = timedelta(minutes=5)


class _Objects(Protocol):
    def put(self, name: str, parts: Iterable[bytes]) -> None: ...

    def get(self, name: str, size: int) -> bytes | memoryview:
        """Raises `FileNotFoundError` if the store answers that it has no such object."""

    def delete(self, names: Sequence[str]) -> None: ...


class _Cloud:
    """S3, Google Cloud Storage or Azure. obstore finds the credentials where each one's own tools do."""

    def __init__(self, url: str) -> None:
        try:
            from obstore.store import from_url
        except ImportError:
            raise SettingsError(
                "ORCHESTRATOR_PAYLOAD_URL needs obstore. Run `pip install 'durable-orchestrator[storage]'`.",
                "payload_url",
            ) from None

        def client(timeout: timedelta) -> Any:
            # As `client_options`, these would replace all those of the environment, such as AWS_ALLOW_HTTP.
            options: Any = {"timeout": f"{timeout.seconds}s", "connect_timeout": "3s"}
            return from_url(url, retry_config={"max_retries": 1, "retry_timeout": timeout}, **options)

        try:
            self._short, self._long = client(SHORT_TRANSFER), client(LONG_TRANSFER)
        except Exception as error:
            raise SettingsError(f"ORCHESTRATOR_PAYLOAD_URL cannot be used: {_cause(error)}", "payload_url") from None

    def put(self, name: str, parts: Iterable[bytes]) -> None:
        whole = b"".join(parts)
        # A multipart upload that a crash cut short would leave parts that no sweep of ours can see.
        (self._long if len(whole) > SHORT_BYTES else self._short).put(name, whole, use_multipart=False)

    def get(self, name: str, size: int) -> memoryview:
        return memoryview((self._long if size > SHORT_BYTES else self._short).get(name).bytes())

    def delete(self, names: Sequence[str]) -> None:
        try:
            self._short.delete(list(names))
        except FileNotFoundError:  # Some stores object to a name that they do not have, and stop there.
            for name in names:
                with suppress(FileNotFoundError):
                    self._short.delete(name)


class _Folder:
    """obstore's own folder does not sync what it writes, so a power cut could lose a payload that was accepted."""

    def __init__(self, url: str) -> None:
        self._root = Path(unquote(urlsplit(url).path))

    def put(self, name: str, parts: Iterable[bytes]) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        with (self._root / name).open("xb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        folder = os.open(self._root, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _reachable(self) -> Path:
        if not self._root.is_dir():
            raise OSError("The folder is not there.")
        return self._root

    def get(self, name: str, size: int) -> bytes:
        return (self._reachable() / name).read_bytes()

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            (self._reachable() / name).unlink(missing_ok=True)


class Bucket:
    """Each method raises `Unavailable` if the store cannot be used."""

    def __init__(self, url: str, trouble: Trouble) -> None:
        self.url, self.trouble = redact(url), trouble
        self._objects: _Objects = _Folder(url) if url.startswith("file:") else _Cloud(url)
        self._probing = threading.Lock()

    def put(self, name: str, parts: Iterable[bytes]) -> None:
        with self._reaching():
            self._objects.put(name, parts)

    def get(self, name: str, size: int) -> bytes | memoryview | None:
        with self._reaching():
            try:
                return self._objects.get(name, size)
            except FileNotFoundError:
                return None

    def delete(self, names: Sequence[str]) -> None:
        with self._reaching():
            self._objects.delete(names)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """While the store is down, one thread at a time waits to see whether it still is."""
        known = self.trouble.error
        if known and not self._probing.acquire(blocking=False):
            raise Unavailable(known)
        try:
            yield
        except Exception as error:
            outage = Unavailable(f"The object store {self.url} is unavailable: {_cause(error)}")
            self.trouble.began(outage)
            raise outage from None
        else:
            self.trouble.ended()
        finally:
            if known:
                self._probing.release()


def _cause(error: Exception) -> str:
    return redact(str(error).strip().partition("\n")[0][:500])
