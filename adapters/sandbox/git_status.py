"""Asks git, in the sandbox, for the branch and the uncommitted changes."""

import os
import subprocess

from ...core.surroundings import GitStatus
from ..blocking_timeouts import run_program
from ..git import trusted_program
from .sandbox import Sandbox

_SECONDS = 3
_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
_STATUS = ("status", "--porcelain", "--branch", "-z", "--no-renames", "--ignore-submodules=dirty")


def git_status(sandbox: Sandbox) -> GitStatus | None:
    """None outside a repository, and where git fails or is slow."""
    project = sandbox.project
    program = trusted_program("git", lambda path: path.is_relative_to(project), ["/usr/bin"])
    if program is None or not os.path.lexists(project / ".git"):
        return None

    def git(*words: str, off: tuple[str, ...] = ()) -> list[str]:
        variables = {**sandbox.environment, **_VARIABLES, "GIT_CONFIG_COUNT": str(len(off))}
        for number, key in enumerate(off):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
        done = run_program(
            sandbox.command([program, *words]),
            _SECONDS,
            cwd=sandbox.workspace,
            env=variables,
            start_new_session=True,
        )
        done.check_returncode()
        return os.fsdecode(done.stdout).split("\0")[:-1]

    try:
        listed = git("config", "--list", "--name-only", "--show-scope", "-z")
        # Nobody asked for the commands that the repository names to run.
        keys = zip(listed[::2], listed[1::2], strict=True)
        filters = (k for s, k in keys if k.startswith("filter.") and s not in ("system", "global"))
        head, *changes = git(*_STATUS, off=("core.fsmonitor", *filters))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return GitStatus(head.removeprefix("## "), tuple(changes))
