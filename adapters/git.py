"""Runs git on a repository that an agent can write, without running any code that it names."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import RefoldError
from ..core.text import one_line
from .blocking_timeouts import run_program

_SECONDS = 60
_SETTINGS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    # A partial clone fetches what it lacks, with a command that its config can name.
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
}

# A key, and its value if it has one.
Setting = tuple[str, str | None]


class GitError(RefoldError):
    pass


def trusted_program(
    name: str, is_writable: Callable[[Path], bool], also: Iterable[str] = ()
) -> str | None:
    """Never one that an agent could have put there, as in a project's activated environment."""
    for folder in filter(os.path.isabs, (*os.get_exec_path(), *also)):
        found = shutil.which(name, path=folder)
        if found and not any(is_writable(Path(place).resolve()) for place in (folder, found)):
            return found
    return None


@dataclass(frozen=True)
class Git:
    """For commands that read no file of the working tree, since that could run a filter."""

    project: Path
    folder: Path | None = None

    def run(self, *words: str, stdin: bytes = b"") -> str:
        repository = [f"--git-dir={self.folder}"] if self.folder else []
        program = trusted_program("git", lambda p: p.is_relative_to(self.project), ["/usr/bin"])
        if program is None:
            raise GitError("git is not installed")
        try:
            done = run_program(
                [program, "--no-pager", *_SETTINGS, *repository, *words],
                _SECONDS,
                stdin,
                cwd="/",
                env=_ENVIRONMENT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise GitError(f"git {words[0]} failed: {one_line(str(error), 200)}") from None
        if done.returncode:
            said = one_line(done.stderr.decode(errors="replace"), 200)
            raise GitError(f"git {words[0]} failed: {said or f'status {done.returncode}'}")
        return os.fsdecode(done.stdout)

    def attempt(self, *words: str, stdin: bytes = b"") -> str | None:
        """None if the command fails."""
        with suppress(GitError):
            return self.run(*words, stdin=stdin)
        return None

    def settings(self, config: bytes) -> list[Setting] | None:
        """Those in the text of a config file, if git can read it. What it includes is not read."""
        listed = self.attempt("config", "-f", "-", "--no-includes", "--list", "-z", stdin=config)
        if listed is None:
            return None
        items = (item.partition("\n") for item in listed.split("\0")[:-1])
        return [(key, value if has_value else None) for key, has_value, value in items]
