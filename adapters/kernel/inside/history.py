"""`history`: the session's conversation as a list, read from the log as it is needed."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from .host import Host


class Item(dict[str, Any]):
    """A dict whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"no field {name!r}; it has {', '.join(self)}")
        return self[name]


class History(Sequence[Item]):
    """Every message of this session, oldest first, also those that were compacted or hidden.

    Index, slice and iterate it like a list. An item has .position, .content and a .role: "user",
    "assistant" (your text and code), "tool" (an output, with its .cell) or "notice".
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._items: dict[int, Item] = {}

    def __len__(self) -> int:
        return self._read(0, 0)

    def __getitem__(self, index: Any) -> Any:
        wanted = range(len(self))[index]
        if isinstance(wanted, int):
            return self._item(wanted, wanted + 1)
        return [self._item(at, max(wanted[0], wanted[-1]) + 1) for at in wanted]

    def __iter__(self) -> Any:
        total = len(self)
        return (self._item(at, total) for at in range(total))

    def __reversed__(self) -> Any:
        return reversed(self[:])

    def __repr__(self) -> str:
        return f"<history: {len(self):,} messages; see help(history)>"

    def search(self, pattern: str | re.Pattern[str]) -> list[Item]:
        """The items whose content has a match for a regular expression. Not awaited."""
        search, items = re.compile(pattern).search, self[:]
        # The last reply holds this very search.
        own = next((item for item in reversed(items) if item.role == "assistant"), None)
        return [item for item in items if item is not own and search(item.content)]

    def hide(self, positions: int | Item | Iterable[int | Item], note: str = "") -> int:
        """Put `note` in the place of these items in what you are shown. They stay in `history`.

        Not awaited. Returns how many were in view.
        """
        given = [positions] if isinstance(positions, int | Item) else positions
        numbers = [one.position if isinstance(one, Item) else one for one in given]
        return int(self._host.call("history.hide", positions=numbers, note=note))

    def output(self, cell: int) -> str:
        """All that cell number `cell` printed, where you were shown only its head and tail."""
        return str(self._host.call("history.output", cell=cell))

    def _item(self, at: int, stop: int) -> Item:
        if at not in self._items:
            self._read(at, stop)
        return self._items[at]

    def _read(self, start: int, stop: int) -> int:
        page = self._host.call("history.read", start=start, stop=stop)
        self._items.update(enumerate(map(Item, page["items"]), start))
        return int(page["total"])
