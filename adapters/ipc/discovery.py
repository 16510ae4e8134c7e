"""Finds the daemon of a home, and starts one where there is none."""

import fcntl
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...core.errors import RefoldError
from ..awake_clock import AWAKE
from ..files import as_storage_error, make_folder
from ..version import __version__
from .protocol import Address, ClientEnvironment, Greeting, dial, folder_of, line_of, socket_of

TIMEOUT_SECONDS = 30
_PAUSE_SECONDS = 0.02


class Reached(NamedTuple):
    connection: socket.socket
    daemon: Greeting


def command(part: str, home: Path) -> list[str]:
    return [sys.executable, "-P", "-m", "refold.adapters.app.live", part, str(home)]


def diagnostics_of(home: Path) -> Path:
    return folder_of(home) / "stderr.txt"


def find(home: Path) -> Reached | None:
    """The daemon that runs, of any version."""
    if (connection := dial(home, TIMEOUT_SECONDS)) is None:
        return None
    try:
        with connection.makefile("rb") as lines:
            return Reached(connection, msgspec.json.decode(lines.readline(), type=Greeting))
    except TimeoutError:
        connection.close()
        raise _no_answer(home) from None
    except (OSError, ValueError):
        # It ended just now.
        connection.close()
        return None


def is_running(home: Path) -> bool:
    if connection := dial(home, TIMEOUT_SECONDS):
        connection.close()
    return connection is not None


def same_version(reached: Reached) -> Reached:
    if reached.daemon.version != __version__:
        reached.connection.close()
        raise RefoldError(
            f"the daemon is refold {reached.daemon.version}, and this is {__version__}; "
            "run `refold shutdown`, and then this again"
        )
    return reached


def reach(home: Path) -> Reached:
    """The daemon, started if need be."""
    return same_version(find(home) or _start(home))


def revive(home: Path) -> Reached | None:
    """The daemon, started only in place of one that died. A shutdown leaves no socket behind."""
    return find(home) or (_start(home) if socket_of(home).exists() else None)


def address(home: Path, session: str, client: ClientEnvironment | None) -> None:
    for _ in range(2):
        with reach(home).connection as connection:
            try:
                connection.sendall(line_of(Address(session, client)))
                if connection.recv(1):
                    return
            except OSError:
                continue
    raise _no_answer(home)


def _start(home: Path) -> Reached:
    folder, deadline = folder_of(home), AWAKE.now() + TIMEOUT_SECONDS
    with as_storage_error("start the daemon in", folder):
        make_folder(folder)
        folder.chmod(0o700)
        with (folder / "starting").open("w") as turn, diagnostics_of(home).open("ab") as output:
            fcntl.flock(turn, fcntl.LOCK_EX)
            while (reached := find(home)) is None:
                if AWAKE.now() > deadline:
                    raise _no_answer(home)
                # It returns once the daemon listens, or finds that the last one is still ending.
                launch = subprocess.run(
                    command("daemon", home),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd="/",
                    start_new_session=True,
                    check=False,
                )
                if launch.returncode:
                    raise RefoldError(f"the daemon can't start; see {diagnostics_of(home)}")
                time.sleep(_PAUSE_SECONDS)
    return reached


def _no_answer(home: Path) -> RefoldError:
    return RefoldError(
        f"the daemon doesn't answer; see {diagnostics_of(home)}, or end the process whose id "
        f"is in {folder_of(home) / 'lock'}"
    )
