"""Lets cells import what an agent wrote or installed, while none of it runs unasked."""

import _imp
import os
import re
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType

from ... import editable_installs

# These import on behalf of a variable that is being loaded.
_FOR_CELLS = {f"{__package__}.{name}" for name in ("snapshot_restore", "context", "workers")}


def before_path(finder: object) -> None:
    """Put a finder ahead of sys.path, and behind the built-in modules."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)  # type: ignore[arg-type]


def arrange(python: str, packages: str, later: list[str]) -> None:
    """The standard library, then the workspace, then what the agent installed, then refold's own.

    `later` is the folders that Python would have started with, had an agent no access to them.
    """
    editable_installs.lift()
    before = [entry for entry in sys.path if entry]
    at = next((at for at, entry in enumerate(before) if entry.endswith("-packages")), len(before))
    workspace = Path.cwd()
    # An editable install in refold's own environment may name a folder of the workspace.
    own = [e for e in before if e.endswith("-packages") or not Path(e).is_relative_to(workspace)]
    folders, hooks = pth_entries([packages, *(e for e in later if e.endswith("-packages"))])
    added = [*later, *folders]
    sys.executable = python
    sys.path[:] = dict.fromkeys([*before[:at], "", *(e for e in added if e not in before), *before])
    # Or a .pyc file could stand in for a source file that says something else.
    _imp.check_hash_based_pycs = "always"
    installed_hooks.add(hooks)
    before_path(_OwnImports(own, installed_hooks))
    sys.meta_path.append(installed_hooks)


def pth_entries(sites: Iterable[str]) -> tuple[list[str], list[Path]]:
    """Those folders with the ones that their .pth files name, and the .pth files that have code."""
    folders, hooks = [], []
    for folder in sites:
        folders.append(folder)
        for file, line in _pth_lines(Path(folder)):
            if line.startswith(("import ", "import\t")):
                hooks.append(file)
            elif os.path.exists(entry := os.path.abspath(os.path.join(folder, line))):
                folders.append(entry)
    return folders, hooks


def _pth_lines(folder: Path) -> Iterator[tuple[Path, str]]:
    for file in sorted(folder.glob("[!.]*.pth")):
        with suppress(OSError, ValueError):
            lines = file.read_text("utf-8-sig").splitlines() if file.is_file() else []
            yield from ((file, line.rstrip()) for line in lines if line.strip() and line[0] != "#")


class _OwnImports:
    """What the kernel and its libraries import late comes from where their other modules did."""

    def __init__(self, path: list[str], hooks: "_InstalledHooks") -> None:
        self._path, self._hooks = path, hooks
        self._own = {name.partition(".")[0] for name in sys.modules} - {"__main__"}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:
            return None
        stack = list(_modules_on(sys._getframe(1)))
        packages = [module.partition(".")[0] for module in stack]
        callers = [package for package in packages if package not in sys.stdlib_module_names]
        if name in sys.stdlib_module_names:
            # Such as `winreg`, which the standard library tries, and doesn't find here.
            importer = next((p for p in packages if not _is_machinery(p)), "")
            is_own, asked = importer in sys.stdlib_module_names or importer in self._own, False
        else:
            is_own = bool(callers) and callers[0] in self._own and _FOR_CELLS.isdisjoint(stack)
            asked = not self._own.issuperset(callers)
        if not is_own:
            return None
        if spec := PathFinder.find_spec(name, self._path):
            self._own.add(name)
        elif not asked and (PathFinder.find_spec(name) or self._hooks.files_for(name)):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


def _is_machinery(package: str) -> bool:
    return package == "importlib" or package.startswith("_frozen_importlib")


def _modules_on(frame: FrameType | None) -> Iterator[str]:
    """Innermost first. The kernel's main module goes by its real name, unlike a cell."""
    while frame:
        names = frame.f_globals
        yield str(getattr(names.get("__spec__"), "name", None) or names.get("__name__"))
        frame = frame.f_back


class _InstalledHooks:
    """Runs the code of a .pth file once its own package is imported, as editable installs need."""

    def __init__(self) -> None:
        self._waiting: dict[Path, None] = {}
        self._names: dict[Path, set[str]] = {}

    def add(self, files: list[Path]) -> None:
        """One that has run, and so has names but doesn't wait, is not run again."""
        self._waiting |= dict.fromkeys(file for file in files if file not in self._names)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        for file in self.files_for(name) if path is None else ():
            del self._waiting[file]
            site.addpackage(str(file.parent), file.name, None)
            # The finder that it added is most often the last.
            for finder in sys.meta_path[::-1]:
                if finder is not self and (spec := finder.find_spec(name, None)):
                    return spec
        return None

    def files_for(self, name: str) -> list[Path]:
        return [file for file in self._waiting if name in self._of(file)]

    def _of(self, file: Path) -> set[str]:
        """The top-level names of the distribution that installed it."""
        if file not in self._names:
            names = self._names[file] = set()
            for record in file.parent.glob("*.dist-info/RECORD"):
                with suppress(OSError, ValueError):
                    if f"\n{file.name}," in f"\n{record.read_text()}":
                        names.add(re.sub(r"\W", "_", record.parent.name.partition("-")[0].lower()))
                        names.update(record.with_name("top_level.txt").read_text().split())
        return self._names[file]


installed_hooks = _InstalledHooks()
