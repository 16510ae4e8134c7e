"""The project's virtual environment: which it is, and the variables that activate it.

The host uses this too. An agent can write all that it reads, and nothing here runs any of it.
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MAX_CONFIG = 10_000


class VirtualEnvironment(NamedTuple):
    root: Path
    # As its folders spell it, such as 3.12 or 3.13t.
    version: str
    # Where its Python finds libraries.
    sites: tuple[Path, ...]


def find_environment(candidates: Iterable[str]) -> VirtualEnvironment | None:
    """The first that has a Python, or else `python` would silently be another one."""
    for root in candidates:
        if os.path.isfile(f"{root}/pyvenv.cfg") and os.path.isfile(f"{root}/bin/python"):
            with suppress(OSError):
                return _read(Path(root))
    return None


def _read(root: Path) -> VirtualEnvironment:
    with open(os.open(root / "pyvenv.cfg", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        text = os.fsdecode(file.read(_MAX_CONFIG) or b"")
    config = dict(re.findall(r"(?m)^\W*([\w-]+)[ \t]*=[ \t]*(.*?)\s*$", text))
    said = re.match(r"\d\.\d\d?", config.get("version") or config.get("version_info", ""))
    version = said[0] if said else "3"
    # One that was made again with another Python keeps the earlier one's folder.
    sites = sorted(root.glob(f"lib/p*{version}*/site-packages"))[:1] if version[0] == "3" else []
    if sites and (spelt := re.search(r"3\.\d\d?t?$", sites[0].parent.name)):
        version = spelt[0]
    if sites and config.get("include-system-site-packages", "true").lower() == "true":
        base = Path(config.get("home", "/").replace("\0", "")).parent / "lib"
        sites += [base / sites[0].parent.name / "site-packages", base / "python3/dist-packages"]
    return VirtualEnvironment(root, version, tuple(filter(os.path.isdir, sites)))


def activation(root: Path, fallbacks: str, variables: Mapping[str, str]) -> dict[str, str]:
    """`fallbacks` holds the commands that must not be another environment's if it lacks them."""
    first = [str(root / "bin"), fallbacks]
    rest = (entry for entry in os.get_exec_path(variables) if entry not in first)
    return {"VIRTUAL_ENV": str(root), "PATH": os.pathsep.join([*first, *rest])}
