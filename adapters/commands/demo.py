"""`refold demo`."""

import click

from ..terminal.screen import Aside
from .common import examples, json_option, out


@click.command(epilog=examples("refold demo"))
@json_option
def demo(as_json: bool) -> None:
    """See an agent work, learn, crash, resume and roll back. Needs no key.

    The engine and the kernel are real, and the model is scripted. It runs in a scratch home.
    """
    from ..demo.tour import tour

    left = tour(Aside() if as_json else out())
    if as_json:
        out().json(left)
