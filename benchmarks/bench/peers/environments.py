"""Installs each peer from its pins, in an environment of its own inside the benchmark's."""

import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent


class NotInstalled(Exception):
    pass


@dataclass(frozen=True)
class Peer:
    """`key` names its pins, `KEY.txt`, and the module that drives it, `with_KEY.py`."""

    name: str
    key: str
    least_python: tuple[int, int] = (3, 11)
    syncs_by_default: bool = True

    @property
    def folder(self) -> Path:
        return Path(sys.prefix, "peers", self.key)

    @property
    def python(self) -> str:
        return str(self.folder / "bin" / "python")


PEERS = (
    Peer("openhands-sdk", "openhands", least_python=(3, 12)),
    Peer("langgraph", "langgraph"),
    Peer("activegraph", "activegraph", syncs_by_default=False),
)


def install(peer: Peer) -> str:
    """Does nothing if its pins are as they were. Returns a line that names what is there."""
    pins, installed = HERE / f"{peer.key}.txt", peer.folder / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        python = python_for(peer)
        print(f"Installing {peer.name} in {peer.folder}", file=sys.stderr)
        output(python, "-m", "venv", "--clear", str(peer.folder))
        output(peer.python, "-m", "pip", "install", "--disable-pip-version-check", "-r", str(pins))
        installed.write_text(pins.read_text())
    asked = f"from importlib.metadata import version; print(version({peer.name!r}))"
    return f"{peer.name} {output(peer.python, '-c', asked)}, on {output(peer.python, '-V')}."


def python_for(peer: Peer) -> str:
    """The benchmark's own, if that is new enough."""
    for python in (sys.executable, "python3.12", "python3.13", "python3"):
        with suppress(NotInstalled):
            output(python, "-c", f"import sys; sys.exit(sys.version_info < {peer.least_python})")
            return python
    raise NotInstalled("it needs Python {}.{} or later on PATH".format(*peer.least_python))


def output(*words: str) -> str:
    try:
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError as error:
        raise NotInstalled(error) from None
    if done.returncode:
        raise NotInstalled(last_line(done.stderr))
    return done.stdout.strip()


def last_line(printed: str) -> str:
    return printed.strip().rpartition("\n")[2]
