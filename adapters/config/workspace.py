"""Where an agent works: its folder and its project."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from ...core.errors import UsageError
from ...core.text import encodable
from .paths import path_of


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
    return folders_inward(workspace)[0]


def folders_inward(workspace: Path) -> tuple[Path, ...]:
    """From the project's root to the workspace."""
    found = (inward for git, inward in git_places(workspace).items() if os.path.lexists(git))
    return next(found, (workspace,))


@lru_cache(maxsize=64)
def git_places(workspace: Path) -> Mapping[str, tuple[Path, ...]]:
    """Each `.git` that would make a project of it, nearest first, with the folders from there."""
    outward = (workspace, *workspace.parents)
    return {str(folder / ".git"): outward[up::-1] for up, folder in enumerate(outward)}
