"""Keeps a library from importing the parts of itself, or of others, that refold never uses.

Both the host and the kernel use it, so it imports nothing of refold's.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any


@contextmanager
def deferred(*modules: str) -> Iterator[None]:
    """In the block, importing one of `modules`, or a submodule of it, runs none of its code.

    That runs when a name is first read from it, or when it is imported after the block. With
    "module:a,b", `from module import a, b` doesn't run it either, but gives proxies, which can only
    be called or have an attribute read.
    """
    with ExitStack() as stack:
        for entry in modules:
            name, _, names = entry.partition(":")
            if name not in sys.modules and (loader := _loader_of(name)):
                stack.enter_context(loader.standing_in([*filter(None, names.split(","))]))
        yield


class _Loader(SourceFileLoader):
    """Makes its module at once, and later runs the code in that same module."""

    def __init__(self, spec: ModuleSpec) -> None:
        super().__init__(spec.name, str(spec.origin))
        self.spec, self._module = spec, module_from_spec(spec)
        spec.loader = self
        self._hooks = {"__getattr__": self._attribute, "__dir__": self._names}
        vars(self._module).update(self._hooks)
        self._stand_ins: dict[str, _Proxy] | None = None

    @contextmanager
    def standing_in(self, names: Sequence[str]) -> Iterator[None]:
        parent, _, child = self.name.rpartition(".")
        self._stand_ins = {name: _Proxy(self, name) for name in names}
        vars(self._module).update(self._stand_ins)
        sys.modules[self.name] = self._module
        try:
            yield
        finally:
            self._withdraw()
            # `import a.b.c` leaves `a.b` alone once `a.b.c` is loaded.
            if parent and any(name.startswith(f"{self.name}.") for name in [*sys.modules]):
                setattr(sys.modules[parent], child, self._module)

    def load(self) -> ModuleType:
        """By way of an import, whose lock keeps other threads from seeing it half run."""
        self._withdraw()
        return import_module(self.name)

    def _withdraw(self) -> None:
        names, self._stand_ins = self._stand_ins, None
        if names is not None:
            del sys.modules[self.name]
            for name in names:
                del vars(self._module)[name]

    def _attribute(self, name: str) -> Any:
        # The import system asks each module for __path__, to learn whether it is a package.
        if name != "__path__":
            module = self.load()
            if name in vars(module) or vars(module).get("__getattr__") != self._attribute:
                return getattr(module, name)
        raise AttributeError(f"module {self.name!r} has no attribute {name!r}")

    def _names(self) -> list[str]:
        return [*vars(self.load())]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _finder.waiting.pop(self.name, None)
        for name, hook in self._hooks.items():
            if vars(module).get(name) is hook:
                del vars(module)[name]


class _Proxy:
    def __init__(self, loader: _Loader, name: str) -> None:
        self._loader, self._name = loader, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._loader.load(), self._name)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(self._loader.load(), self._name), name)


class _Finder:
    def __init__(self) -> None:
        self.waiting: dict[str, _Loader] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return loader.spec if (loader := self.waiting.get(name)) else None


_finder = _Finder()
sys.meta_path.insert(0, _finder)


def _loader_of(name: str) -> _Loader | None:
    """None for a module that is not installed, or is no source file."""
    with suppress(ImportError):
        spec = find_spec(name)
        if spec and type(spec.loader) is SourceFileLoader and name not in sys.modules:
            _finder.waiting[name] = _Loader(spec)
    return None if name in sys.modules else _finder.waiting.get(name)
