"""Keeps refold's own processes from importing what an agent wrote into an editable project.

Such an install puts the project's folder on `sys.path`. Libraries try many imports that they can
do without, such as `brotli`, so a file of that name there would run outside the sandbox. This
module comes before any other, so it imports only what Python has already loaded.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes

# Python and its .pth files try these before refold has a say.
_TRIED_FIRST = ("sitecustomize", "usercustomize", "apport_python_hook", "_winapi", "nt")
_set_aside: list[str] = []


def folders() -> list[str]:
    """Those that .pth files name. They follow the standard library, as installed packages do."""
    ends = (at + 1 for at, entry in enumerate(sys.path) if entry.endswith("/lib-dynload"))
    later = sys.path[next(ends, len(sys.path)) :]
    return [*_set_aside, *(entry for entry in later if "-packages/" not in f"{entry}/")]


def start_up_files(folder: str) -> list[str]:
    """What would run from `folder` as Python starts."""
    return [f"{folder}/{name}{end}" for name in _TRIED_FIRST for end in ("", *all_suffixes())]


def restrict() -> None:
    """From now on, those folders supply only the packages that were installed from them.

    A program that uses refold as a library keeps its path.
    """
    # With -m, the module's name is not yet in `argv`.
    program = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else "".join(sys.argv[:1])
    name = program.rpartition("/")[2]
    if (name == "refold" or name.startswith("refold.adapters.")) and (found := folders()):
        _set_aside[:] = found
        sys.path[:] = [entry for entry in sys.path if entry not in found]
        sys.meta_path.append(_InstalledOnly())


def lift() -> None:
    """For a kernel that has started, whose cells may import anything of the project."""
    sys.path += _set_aside
    _set_aside.clear()


class _InstalledOnly:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # Asking what is installed takes imports, and the standard library has optional ones too.
        if path is not None or name in (*sys.stdlib_module_names, "org"):
            return None
        spec = PathFinder.find_spec(name, _set_aside)
        return spec if spec and _is_installed(name) else None


def _is_installed(name: str) -> bool:
    from importlib.metadata import distributions

    return any(distributions(name=name)) or any(
        name in (found.read_text("top_level.txt") or "").split() for found in distributions()
    )
