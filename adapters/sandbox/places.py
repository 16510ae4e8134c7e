"""Which places on the machine a sandbox hides, and which it must let an agent write."""

import os
import pwd
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...core.values import sha256

# Under the user's home.
_CREDENTIALS = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".config/git/credentials", ".pgpass"),
    *(".aws", ".azure", ".config/gcloud", ".oci", ".kube", ".docker", ".terraform.d", ".ray"),
    *(".config/gh", ".config/hub", ".config/glab-cli", ".config/op", ".config/rclone"),
    *(".pypirc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials"),
    *(".password-store", ".vault-token", ".local/share/keyrings", ".cache/huggingface/token"),
    *(".refold", ".prime", ".claude", ".claude.json", ".codex", ".gemini"),
    *(".mozilla", ".config/google-chrome", ".config/chromium"),
    *(".bash_history", ".zsh_history", ".python_history"),
)
# These also name the mirrors that installs need, so they are hidden only if they hold a token.
_MIXED = (".npmrc", ".yarnrc.yml")
_TOKEN = re.compile(r"_auth|_password|npmAuth")
_MAX_POINTER = 1 << 16


def user_homes() -> set[Path]:
    homes = {Path(os.path.expanduser("~"))}
    with suppress(KeyError):
        homes.add(Path(pwd.getpwuid(os.getuid()).pw_dir))
    return homes


def credentials() -> Iterator[Path]:
    for home in user_homes():
        yield from (home / name for name in _CREDENTIALS)
        yield from (home / name for name in _MIXED if _TOKEN.search(_text(home / name)))


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "refold")


def cache_of(home: Path, project: str) -> Path:
    """The folder for a project's installed packages and its tools' caches."""
    return cache_root() / "projects" / sha256(os.fsencode(f"{home}\0{project}"))[:16]


def temp_root(store: str) -> Path:
    """Holds a temp folder for each root session, which lasts from one run to the next."""
    return cache_root() / "tmp" / store


def python_folders() -> set[Path]:
    """Where this Python and refold are installed."""
    searched = (*sys.path[not sys.flags.safe_path :], *os.environ.get("PYTHONPATH", "").split(":"))
    prefixes = {sys.prefix, sys.base_prefix, *filter(None, searched)}
    return {Path(prefix).absolute() for prefix in prefixes} | {Path(__file__).parents[2]}


def git_folders(project: Path) -> Iterator[Path]:
    """What a commit in `project` writes to.

    An agent can rewrite a `.git` file, so where one points counts only if that points back.
    """
    pointer = project / ".git"
    if pointer.is_symlink():
        return
    if pointer.is_dir():
        yield pointer
    elif (text := _text(pointer)).startswith("gitdir:"):
        folder = (project / text.removeprefix("gitdir:").strip()).resolve()
        if (folder / _text(folder / "gitdir").strip()).resolve() == pointer:
            common = folder.parent.parent
            if folder.parent.name == "worktrees" and (common / "objects").is_dir():
                yield common
        elif project in ((folder / tree).resolve() for tree in _work_trees(folder)):
            yield folder


def links_on_the_way(path: Path) -> set[Path]:
    """Where each symbolic link lies that is followed in opening `path`."""
    found: set[Path] = set()
    pending = [path]
    while pending:
        named = pending.pop()
        for part in (named, *named.parents):
            link = Path(os.path.realpath(part.parent), part.name)
            with suppress(OSError):
                if link not in found:
                    pending.append(link.parent / os.readlink(link))
                    found.add(link)
    return found


def _work_trees(submodule: Path) -> list[str]:
    return re.findall(r"^\s*worktree = (.+)$", _text(submodule / "config"), re.MULTILINE)


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open(errors="replace") as file:
                return file.read(_MAX_POINTER)
    return ""
