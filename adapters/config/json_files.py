"""Reads a JSON file into typed settings, naming the file and the key of whatever is wrong."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from ...core.errors import UsageError
from ...core.json_input import TooDeepError, admitted, finite, parsing
from ...core.text import abridged
from .text_files import Warn, read_text

MAX_BYTES = 1_000_000
# The parser for comments and trailing commas takes a second or two for this much.
MAX_LENIENT = 100_000
_MAX_WARNINGS = 20
_BLANK = re.compile(r"(?:\s|//.*|/\*[\s\S]*?\*/)*+")

T = TypeVar("T", bound=msgspec.Struct)


def read_data(path: Path, warn: Warn) -> Any:
    """A missing or blank file is an empty object. Comments and trailing commas are allowed."""
    text = read_text(path, MAX_BYTES, warn) if path.is_symlink() or path.exists() else ""
    if _BLANK.fullmatch(text):
        return {}

    def pairs(items: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(items)) < len(items):
            [(repeated, _)] = Counter(key for key, _ in items).most_common(1)
            warn(abridged(f"{path}: {repeated!r} is given twice; the last one counts"))
        return found

    try:
        with parsing():
            return admitted(_parse(text, pairs))
    except TooDeepError as error:
        raise UsageError(f"{path}: {error}") from None
    except ValueError as error:
        where = str(error).replace("<string>:", "line ")
        raise UsageError(f"{path} is not valid JSON: {where}") from None


@cache
def _described(shape: Any) -> inspect.Type:
    """It takes milliseconds, and each attempt of an experiment reads the settings."""
    return inspect.type_info(shape)


def read_json(path: Path, shape: type[T], warn: Warn) -> T:
    data = read_data(path, warn)
    for key, known in islice(_unknown_keys(data, _described(shape), ""), _MAX_WARNINGS):
        close = difflib.get_close_matches(key.rpartition(".")[2], known, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        warn(abridged(f"{path}: unknown key {key} is ignored{hint}"))
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {_explain(error, data, shape)}") from None


def _parse(text: str, pairs: Callable[[list[tuple[str, Any]]], dict[str, Any]]) -> Any:
    try:
        return json.loads(text, object_pairs_hook=pairs, parse_float=_number, parse_constant=finite)
    except json.JSONDecodeError as error:
        if len(text) > MAX_LENIENT:
            strict = f"over {MAX_LENIENT:,} characters, it can have no comment or trailing comma"
            raise ValueError(f"{error}; {strict}") from None
        import json5  # Far slower, so only for the files that need it.

        return json5.loads(
            text,
            object_pairs_hook=lambda items: pairs(list(items)),
            parse_float=_number,
            parse_constant=finite,
        )


def _number(written: str) -> float:
    """JSON has one kind of number, so 32768.0 will do for an integer."""
    number = finite(written)
    return int(number) if number.is_integer() else number


def _unknown_keys(data: Any, shape: inspect.Type, at: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(shape, inspect.UnionType):
        for option in shape.types:
            yield from _unknown_keys(data, option, at)
    elif isinstance(shape, inspect.StructType) and isinstance(data, dict):
        fields = {field.encode_name: field.type for field in shape.fields}
        for key, value in data.items():
            if key in fields:
                yield from _unknown_keys(value, fields[key], f"{at}{key}.")
            elif not key.startswith(("$", "//", "_")):
                yield f"{at}{key}", list(fields)
    elif isinstance(shape, inspect.DictType) and isinstance(data, dict):
        for key, value in data.items():
            yield from _unknown_keys(value, shape.value_type, f"{at}{key}.")
    elif isinstance(shape, inspect.ListType) and isinstance(data, list):
        for index, value in enumerate(data):
            yield from _unknown_keys(value, shape.item_type, f"{at[:-1]}[{index}].")


def _explain(error: msgspec.ValidationError, data: Any, shape: type) -> str:
    """msgspec's message, with the map keys that it writes as [...] filled in."""
    problem, _, location = str(error).partition(" - at `$")
    where, node = "", data
    for field, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", location):
        key = field or (int(index) if index.isdigit() else _key_at_fault(node, data, shape, error))
        where += f"[{key}]" if isinstance(key, int) else f".{key}"
        node = node[key]
    problem = problem.replace("`", "")
    return f"{where.lstrip('.') or 'the top level'}: {problem[0].lower()}{problem[1:]}"


def _key_at_fault(node: dict[str, Any], data: Any, shape: type, error: Exception) -> str:
    """Leaves in `node` only the first item that gives the same error by itself."""
    for key, value in list(node.items()):
        node.clear()
        node[key] = value
        try:
            msgspec.convert(data, shape)
        except msgspec.ValidationError as again:
            if str(again) == str(error):
                break
    return key
