"""Collects the images that a cell displays."""

import base64
import os
import sys
from contextlib import suppress
from typing import Any

from .layout import MAX_IMAGE_BYTES, MAX_IMAGES


class Images:
    def __init__(self) -> None:
        self._shown: list[str] = []

    def add(self, bundle: dict[str, Any]) -> None:
        image = bundle.get("image/png") or bundle.get("image/jpeg")
        if not isinstance(image, bytes | str):
            return
        encoded = base64.b64encode(image).decode() if isinstance(image, bytes) else image
        if len(encoded) * 3 // 4 > MAX_IMAGE_BYTES:
            print(f"[This image is over {MAX_IMAGE_BYTES:,} bytes. To see it, scale it down.]")
        elif len(self._shown) == MAX_IMAGES:
            print(f"[This image is not shown: a cell can show {MAX_IMAGES}.]")
        else:
            self._shown.append(encoded)

    def take(self) -> list[str]:
        shown, self._shown = self._shown, []
        return shown


class ShowFigures:
    """An import hook that has pyplot display its figures.

    Setting MPLBACKEND for that would break matplotlib in the subprocesses of cells.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "matplotlib.pyplot" and os.environ.get("MPLBACKEND") == "Agg":
            with suppress(Exception):
                sys.modules["matplotlib"].use("module://matplotlib_inline.backend_inline")
