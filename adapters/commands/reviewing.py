"""`review`, `approve`, `reject` and `promote`."""

from typing import TYPE_CHECKING

import click

from ..terminal.screen import Aside
from .common import examples, json_option, out, report_all, report_change, store

if TYPE_CHECKING:
    from ...core.entries import Level

_refinement = click.argument("id", metavar="REFINEMENT")


@click.command(epilog=examples("refold review", "refold review --json"))
@json_option
def review(as_json: bool) -> None:
    """Go through what is held, and what was applied unseen.

    Each is shown with its diff, its evidence and the guard's verdict, and a key decides it.
    With --json, they are only listed.
    """
    from ..terminal.review import walk_through

    opened = store()
    waiting = opened.awaiting_review()
    if as_json or not waiting:
        report_all(as_json, waiting, lambda _: [], "Nothing to review.")
    else:
        walk_through(opened, waiting, out(), Aside())


@click.command(epilog=examples("refold approve r-3f9a1c07"))
@_refinement
@json_option
def approve(id: str, as_json: bool) -> None:
    """Apply a held refinement, or mark an applied one as seen.

    It is refused if one of the entries has changed since it was proposed.
    """
    report_change(as_json, lambda: store().approve(id))


@click.command(epilog=examples('refold reject r-3f9a1c07 --reason "That is cheating."'))
@_refinement
@click.option("--reason", default="", help="Why. The agent and the refiner are told.")
@json_option
def reject(id: str, reason: str, as_json: bool) -> None:
    """Turn down a held refinement."""
    report_change(as_json, lambda: store().reject(id, reason=reason))


@click.command(epilog=examples("refold promote r-3f9a1c07 --scope global"))
@_refinement
@click.option("--scope", type=click.Choice(["project", "global"]), required=True, help="Where to.")
@json_option
def promote(id: str, scope: "Level", as_json: bool) -> None:
    """Move a refinement's entries to a wider scope."""
    report_change(as_json, lambda: store().promote(id, scope))
