"""The models port: one connection for each model that a tree comes to use."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ...core.harness.diffs import ReadBlob
from ...core.ports import Model
from ...core.secrets import Secrets
from ..diagnostics import Diagnostics
from ..providers.selection import Catalog, Endpoint
from ..providers.transport import HttpModel
from .setup import guard_endpoint


class ConnectedModels:
    def __init__(
        self, catalog: Catalog, secrets: Secrets, diagnostics: Diagnostics, read_blob: ReadBlob
    ) -> None:
        self._catalog = catalog
        self._with = (catalog.settings.timeouts, secrets, diagnostics, read_blob)
        self._by_name: dict[tuple[str, str | None], Model] = {}
        self._opened: list[HttpModel] = []
        guard = guard_endpoint(catalog)
        self._guard = self._connect(guard) if guard else None

    def get(self, name: str, thinking: str | None) -> Model:
        if (name, thinking) not in self._by_name:
            self._by_name[name, thinking] = self._connect(self._catalog.endpoint(name, thinking))
        return self._by_name[name, thinking]

    def guard(self) -> Model | None:
        return self._guard

    def full_name(self, wanted: str) -> str:
        return self._catalog.name_of(wanted)

    def usable(self) -> Sequence[Mapping[str, Any]]:
        return [msgspec.to_builtins(row) for row in self._catalog.usable()]

    async def close(self) -> None:
        for model in self._opened:
            await model.close()

    def _connect(self, endpoint: Endpoint) -> Model:
        self._opened.append(HttpModel(endpoint, *self._with))
        return self._opened[-1]
