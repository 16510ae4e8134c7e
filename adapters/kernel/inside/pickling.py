"""Pickles variables one after another with one memo, so that aliases between them survive.

Snapshots name the functions of this module, so none may be renamed or change its arguments.
"""

import functools
import io
import linecache
import pickle
import sys
from collections.abc import Callable
from contextvars import ContextVar
from importlib import import_module
from types import CellType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from .namespace import Namespace

_FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__annotations__"),
    *("__defaults__", "__kwdefaults__", "__dict__"),
)
_CACHED_FUNCTION = type(functools.cache(print))
_DISPATCHER = getattr(functools.singledispatch(print), "__code__", None)
_REDUCE_ERROR = BaseException.__reduce__

# The namespace that is being restored.
target: ContextVar[Namespace] = ContextVar("target")


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, namespace: Namespace, variables: dict[str, Any]) -> None:
        super().__init__(file, protocol=5)
        self._globals = namespace.globals
        self._fixtures = {id(value): name for name, value in namespace.fixtures.items()}
        self._named = {id(value) for value in variables.values()}
        self._array = getattr(sys.modules.get("numpy"), "ndarray", None)
        self._mapped_array = getattr(sys.modules.get("numpy"), "memmap", None)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._fixtures:
            return fixture, (self._fixtures[id(value)],)
        if kind is FunctionType and value.__globals__ is self._globals:
            return _reduce_function(value)
        if kind is CellType:
            return _reduce_cell(value)
        if kind is _CACHED_FUNCTION and _is_own(value):
            return cached, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:
            return cached_property, (value.func, value.attrname)
        if kind is FunctionType and value.__code__ is _DISPATCHER and _is_own(value):
            return dispatcher, (value.__wrapped__,), dict(value.registry), None, None, fill_registry
        if issubclass(kind, BaseException) and kind.__reduce__ is _REDUCE_ERROR and _is_own(kind):
            # Pickle would call its __init__ with `args`, which need not be what that takes.
            return exception, (kind, value.args), vars(value)
        if issubclass(kind, ModuleType) and sys.modules.get(name := value.__name__) is value:
            return import_module, (name,)
        if issubclass(kind, io.IOBase) and kind not in (io.StringIO, io.BytesIO):
            # cloudpickle would make a copy in memory of a file that is open for reading.
            raise pickle.PicklingError("it holds a file")
        if kind is self._mapped_array and value.filename:
            # It would come back as a copy, and writes to it would no longer reach the file.
            raise pickle.PicklingError("it maps a file")
        if kind is self._array and self._is_view(value):
            offset = value.ctypes.data - value.base.ctypes.data
            return kind, (value.shape, value.dtype, value.base, offset, value.strides)
        return super().reducer_override(value)

    def _is_view(self, array: Any) -> bool:
        """Between named arrays only: libraries such as pandas track their own views."""
        base = array.base
        return (
            {id(array), id(base)} <= self._named
            and type(base) is self._array
            and base.flags.c_contiguous
            and array.flags.writeable
            and array.size > 0
            and not base.dtype.hasobject
        )


def _is_own(value: Any) -> bool:
    """Whether a cell defined it, so that it can't be imported."""
    return bool(value.__module__ == "__main__")


def _reduce_function(function: FunctionType) -> tuple[Any, ...]:
    """Without its globals, so that it gets those of the kernel that restores it."""
    attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
    source = linecache.cache.get(function.__code__.co_filename)
    state = (attributes, source if source and len(source) == 4 else None)
    arguments = (function.__code__, function.__closure__)
    return cell_function, arguments, state, None, None, fill_function


def _reduce_cell(cell: CellType) -> tuple[Any, ...]:
    try:
        return closure_cell, (), (cell.cell_contents,), None, None, fill_cell
    except ValueError:
        return closure_cell, ()


def fixture(name: str) -> object:
    return target.get().fixtures[name]


def cell_function(code: Any, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, target.get().globals, closure=closure)


def fill_function(function: FunctionType, state: tuple[dict[str, Any], Any]) -> None:
    attributes, source = state
    for name, value in attributes.items():
        setattr(function, name, value)
    if source:
        linecache.cache[function.__code__.co_filename] = source


def closure_cell() -> CellType:
    return CellType()


def fill_cell(cell: CellType, state: tuple[Any]) -> None:
    cell.cell_contents = state[0]


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def cached_property(function: Callable[..., Any], name: str | None) -> object:
    made = functools.cached_property(function)
    made.attrname = name
    return made


def dispatcher(default: Callable[..., Any]) -> object:
    return functools.singledispatch(default)


def fill_registry(function: Any, registry: dict[type, Callable[..., Any]]) -> None:
    for kind, implementation in registry.items():
        function.register(kind, implementation)


def exception(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *arguments)


def describe(error: BaseException) -> str:
    own = type(error) in (pickle.PicklingError, TypeError) and str(error)
    return (own or f"{type(error).__name__}: {error}")[:200]
