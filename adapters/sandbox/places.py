"""Which places on the machine a sandbox hides, lets an agent write, and protects from it."""

import os
import pwd
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ...core.events.session import Setup
from ...core.values import sha256
from .. import editable_installs
from ..config.workspace import folders_inward, git_places
from ..files import head_of
from ..git import Git, GitError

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
_MAX_POINTER = 1 << 20
_GIT_CONFIGS = (".gitconfig", ".config/git/config")
_START_UP = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases"),
    *(".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc"),
    *(".login", ".bashrc.d", ".bash_completion", ".config/fish/config.fish", ".config/fish/conf.d"),
    *_GIT_CONFIGS,
)
# In each git folder. `commondir` would send git to another folder's hooks and config.
CONFIGS = ("config", "config.worktree")
_IN_GIT_FOLDER = ("hooks", *CONFIGS, "commondir")
_MAY_NAME = re.compile(r"hookspath|include", re.IGNORECASE)
_NAMES_A_PATH = re.compile(r"core\.hookspath|include(if\..*)?\.path")
# Git follows includes 10 deep.
_MAX_DEPTH = 10


@dataclass(frozen=True)
class Protected:
    """Where git, a shell or refold's Python finds code to run unasked.

    No path has a link above it, and it need not exist.
    """

    # Each with all that is in it.
    paths: frozenset[Path] = frozenset()
    # Where a repository's own folder is, or could be made.
    git_roots: frozenset[Path] = frozenset()
    # Hooks and config that git tracks. They are the project's own code, which an agent may edit.
    tracked: frozenset[Path] = frozenset()
    # With the three above, the files and folders whose change could give another answer.
    sources: frozenset[Path] = frozenset()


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
    prefixes = {sys.prefix, sys.base_prefix, *filter(None, searched), *editable_installs.folders()}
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


def protected(setup: Setup) -> Protected:
    """It trusts links and config as they are now, so ask before an agent's code runs."""
    if setup.sandbox.apart:
        # An experiment's workspace is thrown away, and its task may be to set up git.
        return Protected()
    workspace, allowed = Path(setup.workspace), [Path(path) for path in setup.sandbox.write]
    trees = folders_inward(workspace)
    project, homes = trees[0], [_real(home) for home in user_homes()]
    roots = {tree / ".git" for tree in trees if not _is_pointer(tree / ".git")}
    roots |= {repository_of(project)} if _is_pointer(project / ".git") else set()
    folders = [folder for root in roots for folder in git_folders_in(root)]
    checkouts = {_real(f / tree) for f in folders for tree in _work_trees(f)}
    paths = {tree / ".git" for tree in (*trees, *checkouts) if _is_pointer(tree / ".git")}
    paths |= set(files_of_git(folders))
    for home in homes:
        if any(home.is_relative_to(place) for place in (workspace, *allowed)):
            paths |= {home / name for name in _START_UP}
    for folder in map(os.path.realpath, editable_installs.folders()):
        if any(map(Path(folder).is_relative_to, (workspace, *allowed))):
            paths |= set(map(Path, editable_installs.start_up_files(folder)))
    configs = [folder / name for folder in folders for name in CONFIGS]
    configs += [home / name for home in homes for name in _GIT_CONFIGS]
    tops = {project, *checkouts, *(root.parent for root in roots if root.is_dir())}
    named = {path for config in configs for path in _named_in(config, project, tops)}
    linked = [path for path in (*paths, *named) if path.name != ".git"]
    linked += [child for path in linked for child in _children(path, links=True)]
    named |= {path for path in linked if os.path.realpath(path) != str(path)}
    paths = {path for path in paths if path not in named or _real(path.parent) == path.parent}
    named = {end for path in named for end in (*links_on_the_way(path), _real(path))} - paths
    named = {path for path in named if not workspace.is_relative_to(path)} - {Path(os.devnull)}
    tracked = {path for path in named if _is_tracked(project, path)}
    lifted = [path for path in allowed if ".git" in path.parts or path in paths | named]
    sources = {*map(Path, git_places(workspace)), *roots, *folders, *configs, *linked, *named}
    sources |= {own_git_folder(project) / "index", *(tree / ".git" for tree in checkouts)}
    sources |= {up for f in folders for up in f.parents if any(map(up.is_relative_to, roots))}
    sources |= {folder / name for folder in folders for name in ("worktrees", "modules")}
    return Protected(
        _outside(lifted, paths | named - tracked),
        _outside(lifted, roots),
        frozenset(tracked),
        frozenset(sources),
    )


def can_be_mounted(path: Path) -> bool:
    return os.path.exists(path) and not os.path.islink(path)


def own_git_folder(project: Path) -> Path:
    """Where git looks for the HEAD and the index of `project`."""
    text = _text(pointer := project / ".git")
    return _real(project / text[7:].strip() if text.startswith("gitdir:") else pointer)


def repository_of(project: Path) -> Path:
    """Where git looks for its objects and refs: from a worktree, in the main checkout."""
    own = own_git_folder(project)
    return own.parent.parent if own.parent.name == "worktrees" else own


def git_folders_in(root: Path, depth: int = 0) -> Iterator[Path]:
    """A repository's own, its worktrees' and its submodules'. No link is followed."""
    if depth > _MAX_DEPTH:
        return
    # A submodule's name can have slashes, so a folder may only lead to others.
    if depth and not os.path.lexists(root / "HEAD"):
        below = _children(root)
    else:
        yield from (root, *_children(root / "worktrees"))
        below = _children(root / "modules")
    for folder in below:
        yield from git_folders_in(folder, depth + 1)


def files_of_git(folders: Iterable[Path]) -> Iterator[Path]:
    return (folder / name for folder in folders for name in _IN_GIT_FOLDER)


def _outside(places: list[Path], paths: set[Path]) -> frozenset[Path]:
    return frozenset(path for path in paths if not any(map(path.is_relative_to, places)))


def _real(path: Path) -> Path:
    """Unlike `resolve`, it takes a loop of links."""
    return Path(os.path.realpath(str(path).replace("\0", "")))


def _is_pointer(path: Path) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def _children(folder: Path, *, links: bool = False) -> list[Path]:
    """The folders in it, or else the links."""
    with suppress(OSError), os.scandir(folder) as found:
        if links or os.path.realpath(folder, strict=True) == str(folder):
            return [
                folder / one.name
                for one in found
                if one.is_symlink() == links and (links or one.is_dir())
            ]
    return []


def _named_in(config: Path, project: Path, tops: set[Path]) -> set[Path]:
    """The folders of hooks that it names, and the files that it includes, at any depth."""
    named: set[Path] = set()
    pending = [(config, 0)]
    for file, depth in pending:
        for key, value in _naming_settings(project, _text(file)):
            path = Path(os.path.expanduser(value))
            if key == "core.hookspath":
                named |= {top / path for top in tops}
            elif file.parent / path not in named and depth < _MAX_DEPTH:
                named.add(file.parent / path)
                pending.append((file.parent / path, depth + 1))
    return named


@lru_cache(maxsize=256)
def _naming_settings(project: Path, config: str) -> list[tuple[str, str]]:
    found = Git(project).settings(config.encode()) if _MAY_NAME.search(config) else None
    return [(k, v) for k, v in found or () if v and _NAMES_A_PATH.fullmatch(k)]


def _is_tracked(project: Path, path: Path) -> bool:
    with suppress(OSError, GitError):
        if path.is_relative_to(project):
            index = (own_git_folder(project) / "index").stat()
            return _is_in_index(project, path, index.st_ctime_ns)
    return False


@lru_cache(maxsize=256)
def _is_in_index(project: Path, path: Path, _version: int) -> bool:
    git = Git(project, own_git_folder(project))
    return bool(git.run("ls-files", "--cached", "--", f":(literal){path.relative_to(project)}"))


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
    return re.sub(r"\r\n?", "\n", head_of(path, _MAX_POINTER).decode(errors="replace"))
