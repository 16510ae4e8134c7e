"""Reads a plug-in's source without running it, and imports exactly what was read.

Its folder is often the agent's workspace. So that folder never joins `sys.path`, no bytecode is
read from it, and an import inside a function gets the source as it was before any cell ran.
"""

import ast
import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout, suppress
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ....core.values import digest_of, sha256
from ... import editable_installs


class Source(NamedTuple):
    path: Path
    text: bytes

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"


# By the module's name.
Sources = Mapping[str, Source]


def folder_of(module: str, first: Path | None) -> Path | None:
    """`first` if the module is there, and else where Python would find it."""
    if first and _file_of(module, first):
        return first
    top = module.partition(".")[0]
    if top in _IMPORTER.sources:
        # Where it was last loaded from says nothing of where it is now.
        places = [Path(entry or ".") for entry in sys.path]
    else:
        try:
            spec = find_spec(top)
        except ValueError:
            spec = None
        found = spec and (spec.submodule_search_locations or [spec.origin or ""])
        places = [Path(place).parent for place in found or () if place]
    # An editable install may not list its packages, and a person has named this one.
    places += map(Path, editable_installs.folders())
    return next((place.absolute() for place in places if _file_of(module, place)), None)


def read_sources(module: str, folder: Path) -> Sources:
    """The module, and whatever its import statements reach in `folder`."""
    found: dict[str, Source] = {}
    wanted, own = [module], module.partition(".")[0]
    while wanted:
        name = wanted.pop()
        top = name.partition(".")[0]
        foreign = _is_installed(folder) or top in (*sys.stdlib_module_names, "refold")
        if name in found or (foreign and top != own) or not (path := _file_of(name, folder)):
            continue
        found[name] = Source(path, path.read_bytes())
        wanted += _imports(name, found[name])
        while name := name.rpartition(".")[0]:
            if _file_of(name, folder):
                wanted.append(name)
            else:
                found[name] = Source(folder.joinpath(*name.split("."), "__init__.py"), b"")
    return found


def digest_of_sources(sources: Sources) -> str:
    return digest_of({name: sha256(source.text) for name, source in sources.items()})


def import_from(module: str, folder: Path, sources: Sources) -> ModuleType:
    if not _is_installed(folder):
        _IMPORTER.serve(sources)
    with redirect_stdout(sys.stderr):
        return import_module(module)


def _is_installed(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages") and str(folder) in sys.path


def _file_of(module: str, folder: Path) -> Path | None:
    base = folder.joinpath(*module.split("."))
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def _imports(module: str, source: Source) -> Iterator[str]:
    package = module if source.is_package else module.rpartition(".")[0]
    # Importing it will report what is wrong with it.
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source.text)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


class _Importer(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}

    def serve(self, sources: Sources) -> None:
        """A package that the program has imported by itself stays as it is."""
        if any(self.sources.get(name, source) != source for name, source in sources.items()):
            for name in sources.keys() & self.sources.keys():
                sys.modules.pop(name, None)
        for name, source in sources.items():
            top = name.partition(".")[0]
            if top in self.sources or top not in sys.modules:
                self.sources[name] = source
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None:
            return None
        # A package gets an empty `__path__`, so that nothing more is read from its folder.
        return ModuleSpec(name, self, origin=str(source.path), is_package=source.is_package)

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        module.__file__ = str(source.path)
        exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))


_IMPORTER = _Importer()
