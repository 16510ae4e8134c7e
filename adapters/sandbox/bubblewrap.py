"""Turns a list of places, each with what may be done there, into a bubblewrap command."""

import glob
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from ...core.text import one_line

Access = Literal["write", "read", "none"]

# The sockets of the machine's services are here, and several would run a command outside.
_RUNTIME = Path("/run")
TEMP_FOLDERS = (Path("/tmp"), Path("/var/tmp"))
_NEEDED_IN_RUNTIME = ("/etc/resolv.conf", "/run/current-system", "/run/opengl-driver")
_ACCELERATORS = ("/dev/nvidia*", "/dev/dri", "/dev/kfd")
_PROBE_SECONDS = 20


def command(places: Mapping[Path, Access], temp: Path, *, network: bool) -> list[str]:
    """The rest of the machine can be read. Of two places, the deeper one counts."""
    words = [_program(places), "--die-with-parent", "--new-session"]
    words += ["--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
    words += [] if network else ["--unshare-net"]
    words += ["--bind" if places.get(Path("/")) == "write" else "--ro-bind", "/", "/"]
    words += ["--proc", "/proc", "--dev", "/dev"]
    for device in (path for pattern in _ACCELERATORS for path in glob.glob(pattern)):
        words += ["--dev-bind", device, device]
    for folder in filter(Path.is_dir, TEMP_FOLDERS):
        words += ["--bind", str(temp), os.path.realpath(folder)]
    needed: dict[Path, Access] = {
        path: "read"
        for name in _NEEDED_IN_RUNTIME
        for path in (Path(name), Path(name).resolve())
        if path.is_relative_to(_RUNTIME)
    }
    wanted = _pinned({_RUNTIME: "none", **needed, **places})
    emptied = []
    for path in sorted(filter(os.path.exists, wanted), key=lambda path: len(path.parts)):
        name = str(path)
        if path == Path("/"):
            continue
        if wanted[path] != "none":
            words += ["--bind" if wanted[path] == "write" else "--ro-bind", name, name]
        elif path.is_dir():
            words += ["--tmpfs", name]
            emptied += ["--remount-ro", name]
        else:
            words += ["--ro-bind", os.devnull, name]
    return words + emptied


def _program(places: Mapping[Path, Access]) -> str:
    """Never one that an agent could have put there, as in a project's activated environment."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        found = shutil.which("bwrap", path=folder)
        if found and access_to(Path(folder).resolve(), {**places, Path("/"): "read"}) != "write":
            return found
    return ""


def access_to(path: Path, places: Mapping[Path, Access]) -> Access:
    for place in (path, *path.parents):
        if place in places:
            return places[place]
        if place in TEMP_FOLDERS or place == _RUNTIME:
            return "none"
    return "read"


def _pinned(places: Mapping[Path, Access]) -> dict[Path, Access]:
    """Adds the writable folders above each protected place. A mount point can't be renamed,
    which would put that place out of the next sandbox's reach."""
    protected = (path for path, access in places.items() if access != "write" and path.exists())
    above = {parent for path in protected for parent in path.parents}
    writable = (path for path in above if access_to(path, places) == "write")
    return {**dict.fromkeys(writable, "write"), **places}


def why_not(words: list[str]) -> str | None:
    """Why that command can't make a sandbox here, or None if it can."""
    if sys.platform != "linux":
        return "it needs Linux"
    if not words[0]:
        return "bubblewrap is not installed (try `apt install bubblewrap`)"
    try:
        done = subprocess.run(
            [*words, "--chdir", "/", "--", shutil.which("true", path=os.defpath) or "true"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap doesn't run ({one_line(str(error), 100)})"
    said = one_line(done.stderr.decode(errors="replace"), 200)
    return f"bubblewrap fails ({said or f'status {done.returncode}'})" if done.returncode else None
