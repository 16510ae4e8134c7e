"""Where an agent works: its folder, its project, and the instructions that they hold."""

import os
from pathlib import Path

from ...core.errors import UsageError
from ...core.text import encodable
from .paths import path_of
from .text_files import Warn, read_text

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
MAX_INSTRUCTION_BYTES = 200_000


def workspace_at(folder: str | os.PathLike[str] | None) -> Path:
    try:
        path = path_of(folder or ".").resolve()
        usable = path.is_dir()
    except OSError as error:
        raise UsageError(f"can't work in {folder or 'this folder'}: {error.strerror}") from None
    if not usable:
        raise UsageError(f"{path} is not a folder; name the workspace with --cwd")
    if encodable(str(path)) != str(path):
        raise UsageError(f"the path {encodable(str(path))} is not UTF-8; rename it")
    return path


def project_of(workspace: Path) -> Path:
    """The git root, or else the workspace itself."""
    roots = (f for f in (workspace, *workspace.parents) if os.path.lexists(f / ".git"))
    return next(roots, workspace)


def folders_inward(workspace: Path) -> list[Path]:
    """From the project's root to the workspace."""
    project = project_of(workspace)
    return [f for f in reversed((workspace, *workspace.parents)) if f.is_relative_to(project)]


def instruction_paths(home: Path, workspace: Path) -> list[Path]:
    return [f / name for f in (home, *folders_inward(workspace)) for name in INSTRUCTION_FILES]


def read_instructions(paths: list[Path], warn: Warn) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in filter(os.path.isfile, paths):
        text = read_text(path, MAX_INSTRUCTION_BYTES, warn).strip()
        # CLAUDE.md is often a link to AGENTS.md, or a copy of it.
        if text and text not in found.values():
            found[str(path)] = text
    return found
