"""How far the log once reached, kept outside SQLite, which drops a damaged tail in silence.

It is written after a commit is durable and is never synced, so it may lag but is never ahead.
One that is missing or garbled claims nothing.
"""

import os
import zlib
from io import FileIO
from pathlib import Path

MARK_FILE = "log.mark"
_DIGITS = 19


class HighWaterMark:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: FileIO | None = None

    def write(self, position: int) -> None:
        try:
            if self._file is None:
                self._file = FileIO(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "w")
            os.pwrite(self._file.fileno(), _line(position), 0)
        except OSError:
            # The commit stands, whether or not this works.
            return

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def read_mark(path: Path) -> int:
    try:
        with path.open("rb") as file:
            line = file.read(len(_line(0)))
        position = int(line[:_DIGITS])
    except (OSError, ValueError):
        return 0
    return position if line == _line(position) else 0


def _line(position: int) -> bytes:
    """Of fixed width, to be overwritten in place. The checksum exposes a torn write."""
    digits = b"%0*d" % (_DIGITS, position)
    return b"%s %08x\n" % (digits, zlib.crc32(digits))
