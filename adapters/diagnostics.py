"""Structured diagnostics on stderr, for finding faults in refold itself. Off by default."""

import os
import sys
from typing import Any

from ..core.secrets import Secrets


class Diagnostics:
    """On when REFOLD_DEBUG is set. It leaves the process's own structlog set-up alone."""

    def __init__(self, secrets: Secrets) -> None:
        self._logger: Any = None
        if os.environ.get("REFOLD_DEBUG", "0") in ("", "0"):
            return
        import structlog  # A tenth of a second, which a quiet run need not pay.

        self._logger = structlog.wrap_logger(
            structlog.PrintLogger(sys.stderr),
            processors=[
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.JSONRenderer(),
                lambda _logger, _method, line: secrets.redact(str(line)),
            ],
        )

    def note(self, event: str, **fields: object) -> None:
        if self._logger is not None:
            self._logger.debug(event, **fields)
