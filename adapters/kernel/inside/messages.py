"""Jupyter's messages, as both the host and the kernel sign and read them."""

from typing import Any

from ...deferred_imports import deferred

with deferred(
    *("jupyter_client", "traitlets.config", "tornado.log:app_log,gen_log"),
    *("dateutil.parser:isoparse", "dateutil.tz:tzlocal"),
):
    from jupyter_client.session import Session


class UndatedSession(Session):
    """Nothing reads a message's date, and parsing one would import dateutil."""

    def msg_header(self, msg_type: str) -> dict[str, Any]:
        return {**super().msg_header(msg_type), "date": ""}
