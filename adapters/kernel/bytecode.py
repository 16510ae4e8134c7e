"""Compiles what a kernel imports, which it can't do from its sandbox and uv doesn't at install."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import cache_from_source, find_spec

from .. import editable_installs
from ..blocking_timeouts import run_program
from .inside.layout import MODULE

_SECONDS = 60


@cache
def compile_kernel() -> None:
    start = f"{MODULE}.app"
    specs = map(find_spec, (start, "ipykernel", "IPython", "cloudpickle"))
    compile_imports(start, (spec.origin for spec in specs if spec and spec.origin))


def compile_imports(module: str, samples: Iterable[str]) -> None:
    """Imports `module` in another process, if one of the source files `samples` has no bytecode."""
    if sys.dont_write_bytecode or sys.pycache_prefix or not any(map(_is_uncompiled, samples)):
        return
    # It is outside the sandbox, so no workspace may be on its path, by PYTHONPATH or otherwise.
    flags = ["-I", *["-O"] * sys.flags.optimize]
    program = f"import sys; sys.path = [e for e in sys.path if e not in sys.argv]; import {module}"
    words = [sys.executable, *flags, "-c", program, *editable_installs.folders()]
    with suppress(OSError):
        run_program(words, _SECONDS, cwd=os.sep)


def _is_uncompiled(source: str) -> bool:
    """False too where that can't be helped."""
    compiled = cache_from_source(source)
    folder = os.path.dirname(compiled if os.path.isdir(os.path.dirname(compiled)) else source)
    return not os.path.exists(compiled) and os.access(folder, os.W_OK)
