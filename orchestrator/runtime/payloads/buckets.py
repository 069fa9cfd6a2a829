"""The object store that ORCHESTRATOR_PAYLOAD_URL names. An object is written once, under a name of its own."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

from orchestrator import process_hooks
from orchestrator.model.errors import SettingsError, Unavailable
from orchestrator.runtime.loops import Trouble
from orchestrator.runtime.payloads.cloud import Cloud, CloudApart
from orchestrator.settings import redact


class _Objects(Protocol):
    def put(self, name: str, parts: Iterable[bytes]) -> None: ...

    def get(self, name: str, size: int) -> bytes | memoryview:
        """Raises `FileNotFoundError` if the store answers that it has no such object."""

    def delete(self, names: Sequence[str]) -> None: ...

    def close(self) -> None: ...


def _cloud(url: str) -> _Objects:
    if find_spec("obstore") is None:
        remedy = "Run `pip install 'durable-orchestrator[storage]'`."
        raise SettingsError(f"ORCHESTRATOR_PAYLOAD_URL needs obstore. {remedy}", "payload_url")
    return CloudApart(url) if process_hooks.was_imported_before_fork("obstore") else Cloud(url)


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

    def close(self) -> None:
        pass


class Bucket:
    """Each method raises `Unavailable` if the store cannot be used."""

    def __init__(self, url: str, trouble: Trouble) -> None:
        self.url, self.trouble = redact(url), trouble
        self._objects: _Objects = _Folder(url) if url.startswith("file:") else _cloud(url)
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

    def close(self) -> None:
        self._objects.close()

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
