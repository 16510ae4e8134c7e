"""Reads a file of tasks whole, so that a bad line is named before anything is spent."""

import difflib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

import msgspec

from ...core.errors import UsageError
from ...core.events.autonomy import Limits
from ...core.experiments import patterns
from ...core.experiments.answers import NUMBER
from ...core.experiments.tasks import MATCHES, Task, TaskFile
from ...core.json_input import admitted, parsing
from ...core.options import MAX_PROMPT
from ...core.text import counted, encodable, one_line
from ...core.values import Value
from ..config.paths import path_of
from ..config.text_files import Warn, read_text
from . import arc_files, harbor
from .folders import MAX_FILES, path_inside, read_folder
from .long_context import longbench_task, oolong_task
from .task_set import MAX_BYTES, TaskSet

MAX_TASKS = 10_000
_MAX_ID = 200
_MAX_NAMED = 100
_MAX_COMMAND = _MAX_ANSWER = 30_000
# Data sets keep these as text. "007" and "3.10" are more likely names than amounts.
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]*")
_BETWEEN = re.compile(r"(?:[\s,\ufeff]+|(?:#|//)[^\n]*|\x1a)*+")

_Count = Annotated[int, msgspec.Meta(ge=1, le=10**12)]
_Seconds = Annotated[float, msgspec.Meta(ge=0.001, le=10**9)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=10**12)]
_Answer = str | bool | int | float


class _AnyLine(Value, frozen=True, kw_only=True):
    id: str | int | None = None
    files: str | dict[str, str] = {}
    context: str | None = None
    context_file: str | None = None
    max_turns: _Count | None = None
    max_tokens: _Count | None = None
    max_cost: _Amount | None = None
    timeout: _Seconds | None = None
    metadata: Any = None


class _Line(_AnyLine, frozen=True):
    prompt: str
    answer: _Answer | list[_Answer] = []
    match: str | None = None
    tolerance: _Amount = 0.0
    check: str = ""
    check_files: str | dict[str, str] = {}
    check_timeout: _Seconds = 600.0
    partial: bool = False
    editable: Annotated[list[str], msgspec.Meta(max_length=100)] = []


class _GameLine(_AnyLine, frozen=True):
    game: str
    prompt: str = ""
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    max_actions: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 10_000


L = TypeVar("L", bound=_AnyLine)


# Makes a task of one JSON object, given the id that it has by default. Raises ValueError.
Shape = Callable[[dict[str, Any], str, TaskSet], Task]


def read_tasks(file: str | os.PathLike[str], warn: Warn) -> TaskSet:
    path = path_of(file)
    if os.path.isdir(path):
        return _harbor_tasks(path, warn)
    if path.suffix.lower() in (".parquet", ".arrow"):
        raise UsageError(f"{path} is not JSON; save its rows as JSON Lines, as with `to_json`")
    return tasks_in(read_text(path, MAX_BYTES, warn), path, warn)


def tasks_in(text: str, path: Path, warn: Warn) -> TaskSet:
    """As if it were the text of the file at `path`."""
    found = TaskSet(path.absolute(), warn, sources={path.resolve()})
    for line, row in _rows(text, path):
        try:
            if not isinstance(row, dict):
                raise ValueError('a task is an object, such as {"prompt": "2+2?", "answer": 4}')
            if len(found.tasks) == MAX_TASKS:
                raise ValueError(f"a file holds at most {MAX_TASKS:,} tasks; split it")
            task = _shape_of(row)(admitted(row), str(len(found.tasks) + 1), found)
            _check_sizes(task)
            if task.id in found.tasks:
                raise ValueError(f"the id {task.id!r} is taken by an earlier task")
        except (ValueError, UsageError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}: {error}") from None
        except OSError as error:
            why = f"can't read {error.filename}: {error.strerror}"
            raise UsageError(f"{path}, line {line}: {why}") from None
        found.tasks[task.id] = task
    if not found.tasks:
        raise UsageError(f'{path} has no task; a line is like {{"prompt": "2+2?", "answer": 4}}')
    return found


def _harbor_tasks(path: Path, warn: Warn) -> TaskSet:
    """Names all that are refused at once, since a published set can have many."""
    found = TaskSet(path.absolute(), warn, sources={path.resolve()})
    folders, refused = harbor.task_folders(path.resolve()), []
    if not 0 < len(folders) <= MAX_TASKS:
        raise UsageError(
            f"{path} is a folder with {len(folders):,} Harbor tasks; it must have 1 to "
            f"{MAX_TASKS:,}, each a folder with instruction.md, task.toml and tests/test.sh"
        )
    for folder in folders:
        name = encodable(folder.name)
        try:
            found.tasks[name] = harbor.read_task(folder.resolve(), name, found)
            _check_sizes(found.tasks[name])
        except (ValueError, UsageError, RecursionError) as error:
            refused.append(f"{one_line(name, _MAX_ID)}: {one_line(str(error), 500)}")
        except OSError as error:
            refused.append(f"{name}: can't read {error.filename}: {error.strerror}")
        if found.size > MAX_BYTES:
            break
    if refused:
        reasons = "; ".join(refused[:_MAX_NAMED])
        more = f"; and {len(refused) - _MAX_NAMED:,} more" if refused[_MAX_NAMED:] else ""
        count = f"{len(refused):,} of {counted(len(folders), 'task')}"
        raise UsageError(f"{path}: {count} can't run here. {reasons}{more}")
    return found


def _rows(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """JSON values and their lines. They may span lines, or stand in one array."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    at, end = _next_value(text, 0), len(text.rstrip())
    if text[at : at + 1] == "[" and text[end - 1] == "]":
        at += 1
        end -= 1
    line, counted_to = 1, 0
    while (at := _next_value(text, at)) < end:
        line, counted_to = line + text.count("\n", counted_to, at), at
        try:
            with parsing():
                row, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            why = f"not valid JSON ({error.msg.removesuffix(' at')} at {where})"
            raise UsageError(f"{path}, line {line}: {why}; write one object a line") from None
        except ValueError as error:
            raise UsageError(f"{path}, line {line}: {one_line(str(error), 100)}") from None
        yield line, row


def _next_value(text: str, at: int) -> int:
    passed = _BETWEEN.match(text, at)
    return passed.end() if passed else at


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _shape_of(row: dict[str, Any]) -> Shape:
    """A benchmark's row is known by any key of its own, so that a missing one can be named."""
    if row.keys() & {"context_window_text", "context_window_id"} or (
        "question" in row and row.keys() & {"answer_type", "question_type"}
    ):
        return oolong_task
    if row.keys() & {"choice_A", "choice_B", "choice_C", "choice_D"}:
        return longbench_task
    return _game if "game" in row else _task


def _check_sizes(task: Task) -> None:
    if not (0 < len(task.id) <= _MAX_ID and task.id.isprintable()):
        raise ValueError(f"an id is 1 to {_MAX_ID} printable characters")
    if not task.prompt.strip() or len(task.prompt) > MAX_PROMPT:
        raise ValueError(f'a prompt is 1 to {MAX_PROMPT:,} characters; "context" takes long text')


def _task(row: dict[str, Any], default_id: str, found: TaskSet) -> Task:
    line = _line(row, _Line)
    id_ = default_id if line.id is None else str(line.id).strip()
    answers, match = _answers(line)
    if bool(answers) == bool(line.check.strip()):
        raise ValueError('give either an "answer" or a "check", which is a shell command')
    of_checks = ("check_files", "check_timeout", "partial", "editable")
    others = of_checks if answers else ("match", "tolerance")
    if stray := [key for key in others if row.get(key)]:
        raise ValueError(f'"{stray[0]}" goes with {"a check" if answers else "an answer"}')
    if "\0" in line.check or len(line.check) > _MAX_COMMAND:
        raise ValueError(f'a check is up to {_MAX_COMMAND:,} characters; use "check_files"')
    secret = [found.path.resolve()]
    secret += [found.source(line.check_files)] if isinstance(line.check_files, str) else []
    if isinstance(line.files, str) and any(
        p.is_relative_to(found.source(line.files)) for p in secret
    ):
        raise ValueError('the "files" folder holds the tasks or their checks; move them out of it')
    return Task(
        id=id_,
        prompt=line.prompt,
        kind="answer" if answers else "check",
        files=_files(line.files, found),
        context=_context(line, found),
        limits=Limits(line.max_turns, line.max_tokens, line.timeout, line.max_cost),
        answers=answers,
        match=match,
        tolerance=line.tolerance,
        check=line.check,
        check_files=_files(line.check_files, found),
        check_seconds=line.check_timeout,
        partial=line.partial,
        editable=tuple(map(path_inside, line.editable)),
    )


def _game(row: dict[str, Any], _: str, found: TaskSet) -> Task:
    line = _line(row, _GameLine)
    game_id, game_files = arc_files.read_game(line.game, found)
    folder = found.source(line.game)
    if isinstance(line.files, str) and folder.is_relative_to(found.source(line.files)):
        raise ValueError('the "files" folder holds the game; move it out of it')
    arc_files.check_toolkit()
    return Task(
        id=game_id if line.id is None else str(line.id).strip(),
        prompt=f"{arc_files.PROMPT}\n\n{line.prompt}".strip(),
        kind=arc_files.KIND,
        files=_files(line.files, found),
        context=_context(line, found),
        limits=Limits(line.max_turns, line.max_tokens, line.timeout, line.max_cost),
        check_files=game_files,
        seed=line.seed,
        max_actions=line.max_actions,
    )


def _line(row: dict[str, Any], shape: type[L]) -> L:
    known = shape.__struct_fields__
    if unknown := next((key for key in row if key not in known), None):
        close = difflib.get_close_matches(unknown.lower(), known, n=1)
        hint = f'did you mean "{close[0]}"?' if close else 'your own keys go in "metadata"'
        raise ValueError(f"a task has no key {one_line(unknown, 50)!r}; {hint}")
    # A table that is saved as JSON has null in each cell that was empty, and 5.0 or "5" for 5.
    given = {key: value for key, value in row.items() if value is not None}
    return msgspec.convert(given, shape, strict=False)


def _answers(line: _Line) -> tuple[tuple[str, ...], str]:
    given = line.answer if isinstance(line.answer, list) else [line.answer]
    numeric = given and all(type(a) is float or _WHOLE_NUMBER.fullmatch(str(a)) for a in given)
    match = line.match or ("number" if numeric or line.tolerance else "exact")
    if match not in MATCHES:
        raise ValueError(f'"match" is one of {", ".join(MATCHES)}')
    if line.tolerance and match != "number":
        raise ValueError('"tolerance" goes with "match": "number"')
    answers = tuple(map(str, given))
    for answer in answers:
        if not answer.strip():
            raise ValueError("an answer is empty")
        if len(answer) > _MAX_ANSWER:
            raise ValueError(f'an answer is up to {_MAX_ANSWER:,} characters; use a "check"')
        if match == "number" and not NUMBER.fullmatch(answer.strip().lower()):
            raise ValueError(f"the answer {one_line(answer, 50)!r} is not a number such as 1234.5")
        if match == "regex":
            patterns.compiled(answer)
    return answers, match


def _context(line: _AnyLine, found: TaskSet) -> str | None:
    text = line.context
    if line.context_file is not None:
        if text is not None:
            raise ValueError('give either "context" or "context_file"')
        text = read_text(found.source(line.context_file), MAX_BYTES, found.warn)
    return None if text is None else found.keep(text.encode())


def _files(given: str | dict[str, str], found: TaskSet) -> dict[str, TaskFile]:
    if isinstance(given, str):
        return read_folder(found.source(given), found)
    if len(given) > MAX_FILES:
        raise ValueError(f"a task has at most {MAX_FILES:,} files")
    files = {
        path_inside(name): TaskFile(found.keep(text.encode()), text.startswith("#!"))
        for name, text in given.items()
    }
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents}
    if both := folders & files.keys():
        raise ValueError(f"{min(both)!r} is both a file and a folder")
    return files
