"""The one connection that carries a store's reads, writes and locks.

The server frees a connection's locks as it ends. Since writes take that same connection, and a
new one is used only once it has those locks again, nothing is ever written under a lost lock.
A lock that keeps everyone else out is not taken again, and its thread gets no connection.
"""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

import psycopg
from eventsourcing.postgres import PostgresDatastore
from psycopg import Connection, errors
from psycopg.rows import DictRow, dict_row, tuple_row

from ....core.errors import StorageError
from ...awake_clock import AWAKE
from ...config.text_files import Warn
from ..log import LOCK_TIMEOUT_SECONDS
from .address import DatabaseUrl
from .waiting import attempts, noticing_signals

T = TypeVar("T")

SCHEMA = "refold"
# How long a run waits for a server that has gone away, and how long any other command does.
RECONNECT_SECONDS = 120
_BRIEF_SECONDS = 1
# A statement may itself be what brings the server down.
_REPEATS = 5
# The URL can override these. A server that goes silent is given up within about a minute.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
_SETTINGS = {
    # The server does likewise, which frees the sessions of a machine that died.
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "60000",
    # A run is idle for as long as its cell takes.
    "idle_session_timeout": "0",
    # A process that is suspended in mid-commit is cut off before other writers give up.
    "idle_in_transaction_session_timeout": f"{LOCK_TIMEOUT_SECONDS // 2}s",
    "default_transaction_isolation": "read committed",
}
_CONFIGURE = """
    SELECT set_config(name, value, false)
    FROM unnest(%s::text[], %s::text[]) AS wanted (name, value)
    WHERE current_setting(name, true) IS NOT NULL
    UNION ALL
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_BACKEND = "SELECT pid, backend_start::text FROM pg_stat_activity WHERE pid = pg_backend_pid()"
# A pooler may have given that process to another client, or to this connection.
_END_BACKEND = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid = %s AND backend_start = %s::text::timestamptz AND pid <> pg_backend_pid()
      AND application_name = current_setting('application_name')
"""
_RESUME = "What was recorded is safe, and `refold -p -c` resumes a run"

# Without a handler, its notes on a lost connection would be printed.
logging.getLogger("psycopg").addHandler(logging.NullHandler())


class Lock(NamedTuple):
    key: int
    shared: bool = False
    # That which it gives the right to drive.
    session: str | None = None


class _NoConnectionError(StorageError):
    """Trying again may help."""


class Database(PostgresDatastore):
    """Stands in for the library's pool, which would reconnect without the locks.

    Threads take turns.
    """

    def __init__(self, address: DatabaseUrl) -> None:
        super().__init__(
            *("", "", "", "", ""),
            schema=SCHEMA,
            lock_timeout=LOCK_TIMEOUT_SECONDS,
            originator_id_type="text",
        )
        self.address = address
        # Set by a run. It then waits for the server even between its locks.
        self.warn: Warn | None = None
        self.has_relocked = False
        self._turn = threading.RLock()
        self._connection: Connection[DictRow] | None = None
        # The server's process for the last connection: its id, and when it started.
        self._backend: tuple[object, ...] | None = None
        self._held: list[Lock] = []
        # The thread that holds each lock which keeps everyone else out, and those that were lost.
        self._owners: dict[Lock, int] = {}
        self._lost: set[Lock] = set()
        self._in_use = self._was_cut_off = False

    @contextmanager
    def get_connection(self) -> Iterator[Connection[DictRow]]:
        """Within this block, the connection is never replaced."""
        with self._turn:
            is_nested = self._in_use
            if not is_nested:
                self._ensure_connection()
            connection, self._in_use = self._connection, True
            assert connection is not None
            try:
                yield connection
            except errors.UniqueViolation:
                raise
            except psycopg.Error as error:
                if connection.closed or error.diag.severity_nonlocalized == "FATAL":
                    connection.close()
                    self._was_cut_off = True
                    lost = f"lost the connection to {self.address} ({self._cause(error)})"
                    raise _NoConnectionError(f"{lost}. {_RESUME}") from None
                raise self._explained(error) from None
            finally:
                self._in_use = is_nested

    def retrying(self, action: Callable[[], T]) -> T:
        """Where the connection is lost under `action`, it runs again on a new one."""
        with self._turn:
            for _ in range(0 if self._in_use else _REPEATS):
                try:
                    with self.get_connection():
                        return action()
                except _NoConnectionError:
                    if not self._was_cut_off:
                        raise
            with self.get_connection():
                return action()

    def register_type_adapters(self) -> None:
        self.retrying(super().register_type_adapters)

    def query(self, statement: str, *values: object) -> list[Any]:
        """Outside a transaction, the statement must be safe to repeat."""
        return self.retrying(lambda: self._execute(statement, *values))

    def try_lock(self, lock: Lock) -> bool:
        with self._turn:
            # The server grants a connection any lock that only it holds.
            if any(h.key == lock.key and not (h.shared and lock.shared) for h in self._held):
                return False
            if taken := self.retrying(lambda: self._take(lock)):
                self._held.append(lock)
                if not (lock.shared or lock.session):
                    self._owners[lock] = threading.get_ident()
            return taken

    def unlock(self, lock: Lock) -> None:
        with self._turn:
            self._held.remove(lock)
            self._owners.pop(lock, None)
            # Where the connection is gone, so is the lock.
            if lock in self._lost:
                self._lost.remove(lock)
            elif self._connection and not self._connection.closed:
                with suppress(StorageError), self.get_connection():
                    self._execute(f"SELECT pg_advisory_unlock{_suffix(lock)}(%s)", lock.key)

    def close(self) -> None:
        with self._turn:
            if self._connection:
                self._connection.close()

    def taken(self, session: str) -> StorageError:
        return StorageError(
            f"another process took {session} while the connection to {self.address} was lost, "
            f"so this one has stopped; `refold log {session}` shows what happened"
        )

    def _execute(self, statement: str, *values: object) -> list[Any]:
        assert self._connection is not None
        with self._connection.cursor(row_factory=tuple_row) as rows:
            rows.execute(statement, values, binary=True)
            return rows.fetchall() if rows.description else []

    def _take(self, lock: Lock) -> bool:
        [(taken,)] = self._execute(f"SELECT pg_try_advisory_lock{_suffix(lock)}(%s)", lock.key)
        return bool(taken)

    def _ensure_connection(self) -> None:
        """Only the thread that lost such a lock fails, so a run outlasts its own thinning."""
        is_closed = self._connection is None or self._connection.closed
        if is_closed:
            self._lost = set(self._owners)
        if any(self._owners[lock] == threading.get_ident() for lock in self._lost):
            # What `gc` or an erasure found under its lock may no longer be true.
            raise StorageError(f"lost the connection to {self.address}; run the command again")
        if is_closed:
            self._connect()

    def _connect(self) -> None:
        """It waits once for each loss, so that a run which has given up can end at once."""
        was_cut_off, self._was_cut_off = self._was_cut_off, False
        if not was_cut_off:
            self._open()
            return
        seconds = RECONNECT_SECONDS if self._held or self.warn else _BRIEF_SECONDS
        with AWAKE.paused(), noticing_signals() as signals:
            for tries in takewhile(lambda tries: not (tries and signals), attempts(seconds)):
                try:
                    self._open()
                except _NoConnectionError as error:
                    failure = error
                else:
                    return
                if tries == 1 and self.warn:
                    self.warn(f"lost the connection to {self.address}; waiting up to {seconds} s")
        raise StorageError(f"lost the connection, and {failure}. {_RESUME}")

    def _open(self) -> None:
        """It leaves a connection open only with every lock that is held, and not given up."""
        # `holder` reads this name.
        name = f"refold {os.getpid()} {this_host()}"
        fixed = {"application_name": name, "client_encoding": "utf8"}
        given: dict[str, Any] = _DEFAULTS | self.address.parameters | fixed
        try:
            with ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._connection = psycopg.connect(**given, autocommit=True, row_factory=dict_row)
                self._connection.execute(_CONFIGURE, (list(_SETTINGS), list(_SETTINGS.values())))
                self._succeed_last_connection()
                on_failure.pop_all()
        except (psycopg.Error, UnicodeError) as error:
            raise self._unreachable(self._cause(error)) from None
        # What the library learnt of types belongs to the last connection.
        self.psycopg_type_adapters.clear()

    def _succeed_last_connection(self) -> None:
        # A server that hasn't noticed the loss keeps the locks, and may yet finish a commit.
        last = self._backend
        if last and all(self._execute(_END_BACKEND, *last) for _ in attempts(_BRIEF_SECONDS)):
            raise self._unreachable("the server has not yet closed the last connection")
        [self._backend] = self._execute(_BACKEND)
        wanted = (lock for lock in self._held if lock not in self._lost)
        for lock in sorted(wanted, key=lambda lock: lock.shared):
            if not self._take(lock):
                raise (
                    self.taken(lock.session)
                    if lock.session
                    else self._unreachable("another process is dropping blobs")
                )
            self.has_relocked = True

    def _unreachable(self, cause: str) -> StorageError:
        return _NoConnectionError(
            f"can't connect to {self.address} ({cause}); "
            "check the server, and `store` in settings.json"
        )

    def _explained(self, error: psycopg.Error) -> StorageError:
        cause = self._cause(error)
        if isinstance(error, errors.LockNotAvailable):
            cause = f"another client kept the log locked for {LOCK_TIMEOUT_SECONDS} s"
        advice = (
            f"Grant this role the right to use the schema {SCHEMA}, or to create it"
            if isinstance(error, errors.InsufficientPrivilege)
            else _RESUME
        )
        return StorageError(f"can't use {self.address} ({cause}). {advice}")

    def _cause(self, error: Exception) -> str:
        first_line = self.address.secrets.redact(str(error)).strip().partition("\n")[0]
        return first_line.rpartition("failed: ")[2].removeprefix("FATAL:").strip()


def this_host() -> str:
    """Cut to fit an application's name, which is 63 printable ASCII characters at most."""
    return "".join(c if "!" <= c <= "~" else "?" for c in socket.gethostname())[:48]


def _suffix(lock: Lock) -> str:
    return "_shared" if lock.shared else ""
