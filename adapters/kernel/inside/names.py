"""The names that are ready in every kernel. Their docstrings are written for the model."""

from .editing import edit
from .harness import Harness
from .host import Host
from .skills import Skills


class Rlm:
    """Your own machinery. `rlm.harness` holds what you have learned: help(rlm.harness)."""

    def __init__(self, host: Host, skills: Skills) -> None:
        self.harness = Harness(host, skills.refresh)


class History:
    """This session's past, as data."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def output(self, cell: int) -> str:
        """All that cell number `cell` printed, where you were shown only its head and tail."""
        return str(self._host.call("history.output", cell=cell))


class Refine:
    """Has this session's trajectory reviewed for lessons worth keeping in the harness."""

    def __init__(self, host: Host) -> None:
        self._host = host

    async def run(self, instructions: str | None = None, global_: bool = False) -> dict[str, str]:
        """Returns at once. The review runs once this reply's cells have all finished.

        `instructions` says what to focus on. Edits go to this project, or with global_=True to all.
        """
        scope = "global" if global_ else "project"
        return dict(self._host.call("refine.run", instructions=instructions, scope=scope))


def ready_names(host: Host, skills: Skills) -> dict[str, object]:
    return {
        "rlm": Rlm(host, skills),
        "history": History(host),
        "refine": Refine(host),
        "edit": edit,
    }
