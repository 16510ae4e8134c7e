"""Shows that a backend holds, before any code of an agent's is trusted to it."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from ...core.text import one_line
from ..blocking_timeouts import run_program
from .places import cache_root
from .policy import Places, UnavailableError

_SECONDS = 20
_SCRIPT = """
for name in shown canary; do read -r text 2>/dev/null <"$1/$name" && echo "$text"; done
true 2>/dev/null >"$1/outside"
echo written >>"$1/inside"
shift; "$@"
"""
_CONNECT = """
import _socket
try: _socket.socket().connect({})
except OSError: print("cut")
"""


def self_test(prefix_for: Callable[[Places], list[str]], places: Places, network: bool) -> None:
    """Tries the real policy, with a folder of its own added. Raises what is wrong."""
    try:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(_scratch())).resolve()
            for name in ("shown", "canary", "inside"):
                (folder / name).write_text(f"{name}\n")
            added: Places = {folder: "read", folder / "canary": "none", folder / "inside": "write"}
            words = [*prefix_for({**places, **added}), "/bin/sh", "-c", _SCRIPT, "sh", str(folder)]
            if not network:
                listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                words += [sys.executable, "-I", "-S", "-c", _CONNECT.format(listener.getsockname())]
            shown = _output(words).split()
            faults = {
                "can't read a file that it shows": b"shown" not in shown,
                "can't write where it should": "written" not in (folder / "inside").read_text(),
                "doesn't hide a file": b"canary" in shown,
                "allows a write outside": (folder / "outside").exists(),
                "doesn't cut the network": not network and b"cut" not in shown,
            }
    except OSError as error:
        raise UnavailableError(f"doesn't run ({one_line(str(error), 100)})") from None
    if found := [fault for fault, is_there in faults.items() if is_there]:
        raise UnavailableError(f"fails its self-test (it {', and '.join(found)})")


def _scratch() -> "tempfile.TemporaryDirectory[str]":
    """In the cache if it can be, as no running sandbox can write there."""
    with suppress(OSError):
        return tempfile.TemporaryDirectory(prefix="self-test-", dir=cache_root())
    return tempfile.TemporaryDirectory(prefix="refold-")


def _output(words: list[str]) -> bytes:
    done = run_program(words, _SECONDS, cwd=os.sep)
    if done.returncode:
        said = one_line(done.stderr.decode(errors="replace").strip().rpartition("\n")[2], 200)
        raise UnavailableError(f"fails ({said or f'status {done.returncode}'})")
    return done.stdout
