"""The real clock, real chance, and this Python's modules."""

import os
import random
import sys
import time
from datetime import UTC, datetime
from functools import lru_cache
from importlib.machinery import PathFinder

from .awake_clock import AWAKE


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@lru_cache(maxsize=1)
def _second(since_epoch: int) -> str:
    """Every event is stamped, and formatting a date takes longer than hashing the event."""
    return timestamp(datetime.fromtimestamp(since_epoch, UTC)).removesuffix("000Z")


class SystemWorld:
    def now(self) -> str:
        second, milliseconds = divmod(time.time_ns() // 1_000_000, 1_000)
        return f"{_second(second)}{milliseconds:03}Z"

    def seconds_between(self, earlier: str, later: str) -> float:
        return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()

    def seconds_awake(self, earlier: str, later: str) -> float:
        start, to = (datetime.fromisoformat(one).timestamp() for one in (earlier, later))
        return self.seconds_between(earlier, later) - AWAKE.paused_between(start, to)

    def new_id(self) -> str:
        return os.urandom(16).hex()

    def random(self) -> float:
        return random.SystemRandom().random()

    async def sleep(self, seconds: float) -> None:
        import asyncio  # Reading commands never sleep, and start faster without it.

        await asyncio.sleep(seconds)

    def has_module(self, name: str) -> bool:
        # Not the folder that this program runs in, which a kernel need not share.
        installed = [entry for entry in sys.path if "python" in entry or entry.endswith("packages")]
        return (
            name in sys.stdlib_module_names
            or name in ("refold", "rlm", "__main__")
            or PathFinder.find_spec(name, installed) is not None
        )
