"""Tells from a command's output that the sandbox stood in its way, and names the flag for it."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from .enclosure import Enclosure

_READ_ONLY = re.compile(r"read-only file system|EROFS", re.IGNORECASE)
_NOT_THERE = re.compile(r"No such file|Permission denied|ENOENT|EACCES|not found|does not exist")
_NO_NETWORK = re.compile(
    r"Network is unreachable|name resolution|Name or service not known|Could not resolve"
    r"|Connection refused|Couldn.t connect|ENOTFOUND|EAI_AGAIN|ENETUNREACH|ECONNREFUSED"
)
_PATH = re.compile(r"(?<![\w./])~?/[^\s'\"`:,;()]+")
_SEARCHED = 20_000
_MAX_PATHS = 50


def hints(enclosure: Enclosure, code: str, output: str) -> str:
    """Lines to add to the output."""
    if not enclosure.sandboxed:
        return ""
    found = dict.fromkeys(_hints(enclosure, code, output[-_SEARCHED:]))
    return "".join(f"\n[Sandbox: {hint}]" for hint in islice(found, 4))


def _hints(enclosure: Enclosure, code: str, output: str) -> Iterator[str]:
    if _READ_ONLY.search(output):
        yield "only the workspace and /tmp are writable. The user can add --sandbox-write DIR."
    failures = "\n".join(line for line in output.splitlines() if _NOT_THERE.search(line))
    for named in islice(_PATH.finditer(failures), _MAX_PATHS):
        path = Path(os.path.realpath(os.path.expanduser(named[0].replace("\0", ""))))
        if enclosure.hides(path) and os.path.exists(path):
            yield f"{path} is hidden. The user can add --sandbox-read {path}."
    if not enclosure.network and _NO_NETWORK.search(output):
        yield "the network is off. The user can add --sandbox-network on."
    for name in sorted(enclosure.withheld):
        if re.search(rf"\b{re.escape(name)}\b", f"{code}\n{output}"):
            yield f"the variable {name} is withheld. The user can add --env {name}."
