"""The files port: stores a workspace as packs, and reads only what has changed.

Files are spread over a few packs by a hash of their path, so a workspace that has not changed
costs no space. A run's own changes go into one more pack, until that grows large.
"""

import asyncio
import os
import stat
import threading
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property, lru_cache, partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ...core.errors import RefoldError
from ...core.events.workspace import FilesChanged
from ...core.ports import FileCapture
from ...core.secrets import Secrets
from ...core.values import Value, digest_of
from ..config.text_files import Warn
from ..files import write_atomically
from ..sandbox import places, policy
from ..sandbox.sandbox import Sandbox
from ..store.blobs import Blobs
from . import change_packs, packs
from .change_packs import Change
from .file_list import GitFileLister, NoCheckpointError
from .packs import MAX_FILE_BYTES, MAX_SKIPPED_NAMED, MAX_TOTAL_BYTES, Pack, name_of
from .scan import Scan, Scanner, Stamp, folders_above

_PACK_BYTES = 1 << 20
_MAX_PACKS = 64
_SEARCHED_AT_ONCE = 16
# Looking at this many takes about as long as handing the work to a thread and back.
_FEW_NAMES = 200


class _Base(Value, frozen=True):
    """What the packs were made from. It is kept between runs, as a cache."""

    # A digest of what had to stay out of them.
    rules: str = ""
    packs: tuple[str | None, ...] = ()
    stamps: dict[bytes, Stamp] = {}
    skipped: dict[bytes, str] = {}


class _Stored(NamedTuple):
    """The files as one scan found them."""

    scan: Scan
    base: _Base
    # What differs from the base.
    extra: Pack
    skipped: dict[bytes, str]


class WorkspaceFiles:
    def __init__(
        self,
        workspace: Path,
        home: Path,
        cache: Path,
        sandbox: Sandbox,
        blobs: Blobs,
        secrets: Secrets,
        warn: Warn,
        protected: Collection[Path] = (),
    ) -> None:
        """`cache` is a folder that belongs to the store of `blobs`.

        A change in a `protected` path is put back, so it doesn't count as one.
        """
        self._workspace, self._home, self._sandbox = workspace, home, sandbox
        self._blobs, self._secrets, self._warn = blobs, secrets, warn
        self._protected = prefixes_in(workspace, protected)
        self._cache = cache
        self._cached = cache / digest_of(str(workspace))[:32]
        self._unsaved: _Base | None = None
        self._last: tuple[_Stored, FileCapture] | None = None
        self._pack = lru_cache(2)(partial(packs.decode, read_blob=blobs.get))
        self._cancelled = threading.Event()
        # Keeps a capture's packs from being dropped until its event names them.
        self._unrecorded = ExitStack()

    def close(self) -> None:
        self._unrecorded.close()

    async def capture(self, *, anew: bool, compare: bool = False) -> FileCapture:
        try:
            if self._last and not anew:
                scan = self._last[0].scan
                if scan.names <= _FEW_NAMES and self._scanner.finds_again(scan):
                    return self._last[1]
            return await asyncio.to_thread(self._capture, anew, compare)
        except asyncio.CancelledError:
            self._cancelled.set()
            raise
        except (NoCheckpointError, OSError, RefoldError) as error:
            self._warn(
                f"{self._workspace} gets no checkpoints, as {error}; "
                "--no-checkpoints skips this line"
            )
            return FileCapture(error=str(error))

    async def note_recorded(self) -> None:
        self._unrecorded.close()
        base, self._unsaved = self._unsaved, None
        if base:
            await asyncio.to_thread(self._save, base)

    def _save(self, base: _Base) -> None:
        with suppress(OSError):
            write_atomically(self._cached, msgspec.msgpack.encode(base), durable=False)

    @cached_property
    def _hidden(self) -> list[Path]:
        """What a sandbox hides stays out, whether or not there is one."""
        found = (*places.credentials(), places.cache_root(), self._home, self._sandbox.folder)
        named = (path for path, access in self._sandbox.places.items() if access == "none")
        hidden = {*(path.resolve() for path in found), *named}
        return sorted(path for path in hidden if self._workspace in path.parents)

    @cached_property
    def _scanner(self) -> Scanner:
        workspace = self._workspace
        if any(home.resolve().is_relative_to(workspace) for home in places.user_homes()):
            raise NoCheckpointError("it holds your whole home folder")
        private = (path.resolve() for path in (self._home, *places.credentials()))
        if any(map(workspace.is_relative_to, private)):
            raise NoCheckpointError("it is in a folder that holds credentials")
        writable = {**self._sandbox.places, workspace: "write", Path("/"): "read"}
        lister = GitFileLister(
            self._cache / "git", lambda path: policy.access_to(path, writable) == "write"
        )
        return Scanner(workspace, lister, self._hidden)

    def _capture(self, anew: bool, compare: bool) -> FileCapture:
        scan = self._scanner.scan()
        stamps = scan.stamps
        if self._last and self._last[0].scan.stamps == stamps and not anew:
            self._last = (self._last[0]._replace(scan=scan), self._last[1])
            return self._last[1]
        recorded = self._last and self._last[1].packs
        with ExitStack() as held:
            held.enter_context(self._blobs.in_use())
            capture = self._store(scan, anew, compare)
            if capture.packs != recorded and not self._cancelled.is_set():
                self._unrecorded.enter_context(held.pop_all())
        return capture

    def _store(self, scan: Scan, anew: bool, compare: bool) -> FileCapture:
        stamps = scan.stamps
        if _size(stamps.values()) > MAX_TOTAL_BYTES:
            raise NoCheckpointError(f"its files come to over {MAX_TOTAL_BYTES // 10**6} MB")
        seen = self._last[0].scan.stamps if self._last else {}
        self._secrets.refresh([os.fsdecode(path) for path in stamps if path not in seen])
        compare = compare and self._last is not None
        old = self._last[0] if self._last else self._from_cache()
        touched, rules = _differing(old.scan.stamps, stamps), self._secrets.fingerprint()
        size = _size(stamps[path] for path in touched | old.extra.keys() if path in stamps)
        # A run starts without the extra pack, or an export would hold files deleted before it.
        if anew or size > _PACK_BYTES or rules != old.base.rules or not old.base.packs:
            new = self._rebuilt(old, scan, touched, rules, compare)
        else:
            skipped = {path: why for path, why in old.skipped.items() if path not in touched}
            was = self._held(old, touched)
            now = self._read(touched & stamps.keys(), scan, skipped, {})
            edits = {path: now.get(path) for path in touched if now.get(path) != was.get(path)}
            new = _Stored(scan, old.base, old.extra | edits, skipped)
        extra = [self._blobs.put(packs.encode(new.extra))] if new.extra else []
        capture = FileCapture(
            packs=(*filter(None, new.base.packs), *extra),
            files=len(stamps) - len(new.skipped),
            size=_size(stamp for path, stamp in stamps.items() if path not in new.skipped),
            skipped={name_of(p): why for p, why in sorted(new.skipped.items())[:MAX_SKIPPED_NAMED]},
            skipped_count=len(new.skipped),
        )
        changes = self._changes(old, new, touched) if compare else None
        self._last = (new, capture)
        return replace(capture, changes=changes)

    def _from_cache(self) -> _Stored:
        try:
            base = msgspec.msgpack.decode(self._cached.read_bytes(), type=_Base)
        except (OSError, msgspec.DecodeError):
            base = _Base()
        named = set(filter(None, base.packs))
        if self._blobs.sizes(named).keys() != named:
            # Its checkpoint has been dropped since.
            base = _Base()
        return _Stored(Scan(base.stamps), base, {}, base.skipped)

    def _rebuilt(
        self, old: _Stored, scan: Scan, touched: set[bytes], rules: str, compare: bool
    ) -> _Stored:
        stamps = scan.stamps
        count = min(_MAX_PACKS, 1 << (_size(stamps.values()) // _PACK_BYTES).bit_length())
        blobs = list(old.base.packs)
        changed = touched | _differing(old.base.stamps, stamps)
        stale = {zlib.crc32(path) % count for path in changed | old.extra.keys()}
        if len(blobs) != count or rules != old.base.rules:
            blobs, stale = [None] * count, set(range(count))
        if not stale:
            return _Stored(scan, old.base, {}, old.skipped)
        members = _by_pack(stamps, count)
        skipped = {p: why for p, why in old.skipped.items() if zlib.crc32(p) % count not in stale}
        # Not from the disk, or what a running cell has written since the scan would go unnoticed.
        wanted = (path for number in stale for path in members[number] if path not in touched)
        kept = self._held(old, wanted) if compare else {}
        for number in stale:
            pack = self._read(members[number], scan, skipped, kept)
            blobs[number] = self._blobs.put(packs.encode(pack)) if pack else None
        self._unsaved = _Base(rules, tuple(blobs), stamps, skipped)
        return _Stored(scan, self._unsaved, {}, skipped)

    def _held(self, stored: _Stored, paths: Iterable[bytes]) -> Pack:
        """Those files as they were stored."""
        wanted, blobs = {p for p in paths if p in stored.scan.stamps}, stored.base.packs
        found = {path: stored.extra[path] for path in wanted & stored.extra.keys()}
        for number, members in _by_pack(wanted - found.keys(), len(blobs)).items():
            pack = self._pack(blob) if (blob := blobs[number]) else {}
            found |= {path: pack.get(path) for path in members}
        return found

    def _read(
        self, paths: Iterable[bytes], scan: Scan, skipped: dict[bytes, str], kept: Pack
    ) -> Pack:
        pack: Pack = {}
        for path in paths:
            if self._cancelled.is_set():
                raise NoCheckpointError("the run ended")
            size, _, _, mode, _ = scan.stamps[path]
            if size > MAX_FILE_BYTES:
                skipped[path] = f"it is over {MAX_FILE_BYTES // 10**6} MB"
                continue
            try:
                link = stat.S_ISLNK(mode)
                pack[path] = kept.get(path) or packs.read(self._workspace, path, link=link)
            except FileNotFoundError:
                # A running cell has removed it since the scan.
                scan.stamps[path] = (0, 0, 0, 0, 0)
            except OSError as error:
                skipped[path] = f"it can't be read ({error.strerror})"
        # Together, since a search is much slower in small steps, or between system calls.
        files = [(path, file) for path, file in pack.items() if file]
        for at in range(0, len(files), _SEARCHED_AT_ONCE):
            batch = files[at : at + _SEARCHED_AT_ONCE]
            if self._secrets.may_be_in(text for path, file in batch for text in (path, file[1])):
                for path, file in batch:
                    if why := self._secret_in(path, file):
                        skipped[path] = why
                        del pack[path]
        return pack

    def _secret_in(self, path: bytes, file: packs.File | None) -> str | None:
        source = file and self._secrets.source_in(path + b"\n" + file[1])
        return f"it holds a secret ({source})" if source else None

    def _changes(self, old: _Stored, new: _Stored, touched: set[bytes]) -> FilesChanged | None:
        touched = {path for path in touched if not (path + b"/").startswith(self._protected)}
        was, now = self._held(old, touched), self._held(new, touched)
        changes, skipped = change_packs.Changes(), {}
        for path in touched:
            before, after = was.get(path), now.get(path)
            if why := new.skipped.get(path) or old.skipped.get(path):
                if not _only_settled(old.scan.stamps.get(path), new.scan.stamps.get(path)):
                    skipped[path] = why
            elif before == after:
                continue
            elif not before and old.scan.ignores(path):
                skipped[path] = "it was ignored"
            elif not after and new.scan.ignores(path) and self._may_exist(path):
                skipped[path] = "it is now ignored"
            # The secret may have been unknown when the file was stored.
            elif why := self._secret_in(path, before):
                skipped[path] = why
            else:
                made = takewhile(lambda up: up not in old.scan.folders, folders_above(path))
                modes = (old.scan.modes(path), new.scan.modes(path))
                changes[path] = Change(before, after, len(list(made)), *modes)
        return change_packs.store(changes, skipped, self._blobs.put) if changes or skipped else None

    def _may_exist(self, path: bytes) -> bool:
        try:
            os.lstat(self._workspace / os.fsdecode(path))
        except OSError as error:
            return isinstance(error, PermissionError)
        return True


def prefixes_in(workspace: Path, paths: Iterable[Path]) -> tuple[bytes, ...]:
    """Each of those inside the workspace, as a path from it that ends with a slash."""
    inside = (path.relative_to(workspace) for path in paths if workspace in path.parents)
    return tuple(os.fsencode(f"{path}/") for path in inside)


def _differing(old: dict[bytes, Stamp], new: dict[bytes, Stamp]) -> set[bytes]:
    return {path for path, stamp in new.items() if old.get(path) != stamp} | (
        old.keys() - new.keys()
    )


def _by_pack(paths: Iterable[bytes], count: int) -> defaultdict[int, list[bytes]]:
    members = defaultdict(list)
    for path in paths:
        members[zlib.crc32(path) % count].append(path)
    return members


def _only_settled(old: Stamp | None, new: Stamp | None) -> bool:
    """Whether the two differ only in that the older was too recent to go by."""
    return old is not None and new is not None and old[:-1] == new[:-1]


def _size(stamps: Iterable[Stamp]) -> int:
    return sum(stamp[0] for stamp in stamps if stamp[0] <= MAX_FILE_BYTES)
