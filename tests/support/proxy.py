"""A loopback TCP proxy whose connections can go silent, as they do when a firewall or a failover forgets them."""

import asyncio
import threading
from collections.abc import Callable
from typing import Self, cast
from urllib.parse import urlsplit

from tests.support.ports import free_port


class Proxy:
    """Stands in front of the loopback server at `url`. Clients connect to `self.url` instead."""

    def __init__(self, url: str) -> None:
        target = urlsplit(url)
        if target.hostname != "127.0.0.1" or target.port is None:
            raise ValueError(f"{url} does not name a port of 127.0.0.1")
        self.port = free_port()
        self.url = url.replace(f":{target.port}", f":{self.port}", 1)
        self._target_port = target.port
        self._ends: set[_End] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)

    def silence(self) -> int:
        """Make the open connections drop all that is sent, while new ones work. Returns how many are silent.

        Neither side hears that the other has closed, so the server keeps its sessions and their locks.
        The kernel still acknowledges packets, so only a deadline can detect this, and TCP keepalives cannot.
        """
        return self._on_every_end(_End.silence)

    def cut(self) -> int:
        """Close the open connections on both sides, the silent ones too. Returns how many there were."""
        return self._on_every_end(lambda end: end.transport.abort())

    def __enter__(self) -> Self:
        self._thread.start()
        listening = self._loop.create_server(self._accept, "127.0.0.1", self.port)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _accept(self) -> "_End":
        return _ClientEnd(self._ends, self._target_port)

    def _on_every_end(self, act: Callable[["_End"], None]) -> int:
        async def act_on_all() -> int:
            ends = list(self._ends)
            for end in ends:
                act(end)
            await asyncio.sleep(0)  # A transport closes its socket on the loop's next pass.
            return sum(isinstance(end, _ClientEnd) for end in ends)

        return asyncio.run_coroutine_threadsafe(act_on_all(), self._loop).result()


class _End(asyncio.Protocol):
    """One of the two sockets of a proxied connection. It copies what it reads to its peer."""

    def __init__(self, ends: set["_End"], peer: "_End | None" = None) -> None:
        self.ends, self.peer = ends, peer

    def silence(self) -> None:
        self.peer = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.ends.add(self)

    def data_received(self, data: bytes) -> None:
        if self.peer and not self.peer.transport.is_closing():
            self.peer.transport.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.ends.discard(self)
        if self.peer:
            self.peer.transport.close()


class _ClientEnd(_End):
    """The socket that a client opened. It reads nothing until the server has been reached."""

    def __init__(self, ends: set[_End], target_port: int) -> None:
        super().__init__(ends)
        self._target_port = target_port

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport.pause_reading()
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            _, self.peer = await loop.create_connection(lambda: _End(self.ends, self), "127.0.0.1", self._target_port)
        except OSError:
            self.transport.abort()
        else:
            self.transport.resume_reading()
