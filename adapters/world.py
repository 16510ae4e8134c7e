"""The real clock and real chance."""

import os
import random
from datetime import UTC, datetime


class SystemWorld:
    def now(self) -> str:
        return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def new_id(self) -> str:
        return os.urandom(16).hex()

    def random(self) -> float:
        return random.SystemRandom().random()

    async def sleep(self, seconds: float) -> None:
        import asyncio  # Reading commands never sleep, and start faster without it.

        await asyncio.sleep(seconds)
