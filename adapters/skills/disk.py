"""The disk port: a workspace's instruction files and skill folders, as they are now."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from ...core.errors import UsageError
from ...core.harness.entries import Level
from ...core.ports import FoundSkill
from ...core.secrets import Secrets
from ..config.text_files import Warn
from ..config.workspace import folders_inward, instruction_paths, read_instructions
from ..sandbox.enclosure import Enclosure
from .folders import SkillFolders


class WorkspaceDisk:
    """It is asked after every cell, so it reads a file only when that has changed."""

    def __init__(
        self,
        home: Path,
        enclosure: Enclosure,
        put_blob: Callable[[bytes], str],
        secrets: Secrets,
        warn: Warn,
    ) -> None:
        workspace, self._smuggles, self._warn = enclosure.workspace, enclosure.smuggles, warn
        self._paths = instruction_paths(home, workspace)
        self._stamps = self._current_stamps()
        self._instructions = self._read_instructions()
        roots: dict[Path, Level] = {
            f / ".agents/skills": "project" for f in reversed(folders_inward(workspace))
        }
        roots |= {home / "skills": "global", Path(os.path.expanduser("~/.agents/skills")): "global"}
        self._folders = SkillFolders(roots, put_blob, secrets, warn, self._smuggles)

    def instructions(self) -> Mapping[str, str]:
        if (stamps := self._current_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                self._instructions = self._read_instructions()
            except UsageError as error:
                self._warn(str(error))
        return self._instructions

    def skills(self) -> list[FoundSkill]:
        return self._folders.found()

    def searches(self, folder: str) -> bool:
        return self._folders.searches(folder)

    def _read_instructions(self) -> dict[str, str]:
        smuggled = list(filter(self._smuggles, self._paths))
        for path in smuggled:
            self._warn(f"{path} is ignored: it links to a place that the sandbox hides")
        return read_instructions([path for path in self._paths if path not in smuggled], self._warn)

    def _current_stamps(self) -> list[tuple[int, int] | None]:
        return list(map(_stamp, self._paths))


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_ctime_ns
