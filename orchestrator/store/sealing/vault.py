"""A process's keys, and what its database says about them.

The database has a row for each key that has sealed something. The row holds the cluster's secret, sealed with that key.
Hashes are keyed with the secret, so they stay the same when keys change. A process that can open none of the rows is
*locked*: it lacks the cluster's key, and must not write data, in clear or under a key that the others do not have.
"""

import hashlib
import hmac
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from sqlalchemy import bindparam, column, select, table
from sqlalchemy.dialects import postgresql, sqlite

from orchestrator.model.envelopes import SEALED_BYTES
from orchestrator.model.errors import Sealed
from orchestrator.store.sql import Prepared, Runner

if TYPE_CHECKING:
    from orchestrator.store.sealing.keyring import Keyring

encryption_keys = table("orchestrator_encryption_keys", column("id"), column("secret"))
_KEYS = Prepared(select(encryption_keys).order_by(encryption_keys.c.id))
_RECORD = {
    name: Prepared(
        dialect.insert(encryption_keys).values(id=bindparam("id"), secret=bindparam("secret")).on_conflict_do_nothing()
    )
    for name, dialect in (("sqlite", sqlite), ("postgresql", postgresql))
}
HASH_LENGTH = 24


class Vault:
    """Without keys, on a database that has none either, it changes nothing."""

    def __init__(self, keys: Sequence[bytes], check: Callable[[], object]) -> None:
        """`check` makes sure that `load` has been called once."""
        self._check = check
        self.keyring: Keyring | None = None
        self._secret = b""
        if keys:
            from orchestrator.store.sealing import keyring  # cryptography is slow to import.

            self.keyring = keyring.Keyring(keys)
            # Until the database has a secret, the oldest key gives one, so that all processes come to the same.
            self._secret = keyring.derived(keys[-1], "secret")
        self.is_active = bool(keys)  # The store's reads and writes must go through this package.
        self.is_locked = False
        self.is_recorded = not keys  # There is no need to tell the database of the key that seals.
        self.cluster_key_ids: tuple[str, ...] = ()

    def load(self, connection: Runner) -> None:
        rows = {row[0]: row[1] for row in _KEYS(connection)}
        ring = self.keyring
        opened = [ring.open(secret) for id, secret in rows.items() if id in ring.keys] if ring else []
        if opened:
            self._secret = bytes.fromhex(opened[0])
        self.cluster_key_ids, self.is_locked = tuple(rows), bool(rows) and not opened
        self.is_active = bool(ring or rows)
        self.is_recorded = self.is_locked or ring is None or ring.current in rows

    def record(self, connection: Runner) -> None:
        """It counts as recorded once `load` has seen the row, because this transaction may be rolled back."""
        if self.keyring and not self.is_locked:
            secret = self.keyring.seal(self._secret.hex())
            _RECORD[connection.dialect.name](connection, id=self.keyring.current, secret=secret)

    @property
    def key_ids(self) -> tuple[str, ...]:
        """The ids of this process's keys. The first seals."""
        return tuple(self.keyring.keys) if self.keyring else ()

    def problem(self) -> str | None:
        """Return why this process cannot work with the cluster's data, if it cannot."""
        self._check()
        return str(Sealed.by(self.cluster_key_ids, "The cluster's data")) if self.is_locked else None

    def require_key(self) -> None:
        if problem := self.problem():
            raise Sealed(problem)

    def seal(self, text: str) -> str:
        """For data that leaves the process by another way than the store's tables."""
        self.require_key()
        return self.keyring.seal(text) if self.keyring else text

    def open(self, text: str) -> str:
        return self.keyring.open(text) if self.keyring else text

    def seal_bytes(self, data: bytes) -> bytes:
        self.require_key()
        return self.keyring.seal_bytes(data) if self.keyring else data

    def open_bytes(self, data: bytes) -> bytes:
        """Raises `Sealed` without the key, and `Unfit` if the bytes are damaged."""
        if data[: len(SEALED_BYTES)] != SEALED_BYTES:
            return data
        if self.keyring is None:
            raise Sealed
        return self.keyring.open_bytes(data)

    def digest(self, data: bytes) -> bytes:
        """With keys it is a keyed hash, so that nobody can check a guess at the data against it."""
        self.require_key()
        return hmac.digest(self._secret, data, "sha256") if self.keyring else hashlib.sha256(data).digest()

    def conceal(self, scope: str, key: str) -> str:
        """Return the stored form of a limit's or a debounce's key, which begins with its scope."""
        if self.keyring is None:
            return key
        return f"{scope}/#{hmac.digest(self._secret, key.encode(), 'sha256').hex()[:HASH_LENGTH]}"
