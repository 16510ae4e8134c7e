"""The names that are ready in every kernel. Their docstrings are written for the model."""

from .harness import Harness
from .host import Host


class Rlm:
    """Your own machinery. `rlm.harness` holds what you have learned: help(rlm.harness)."""

    def __init__(self, host: Host) -> None:
        self.harness = Harness(host)


class History:
    """This session's past, as data."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def output(self, cell: int) -> str:
        """All that cell number `cell` printed, where you were shown only its head and tail."""
        return str(self._host.call("history.output", cell=cell))


def ready_names(host: Host) -> dict[str, object]:
    return {"rlm": Rlm(host), "history": History(host)}
