"""`replay`, `verify` and `rebuild`."""

import click

from ...core.errors import RefoldError
from ...core.text import counted
from ..terminal.screen import Line, Span
from .common import examples, json_option, report, store


@click.command(epilog=examples("refold replay my-session", "refold replay r-3f9a1c07"))
@click.argument("target", metavar="SESSION|REFINEMENT")
@json_option
def replay(target: str, as_json: bool) -> None:
    """Rebuild every request from the log, and check it against its recorded digest.

    It needs no model, key or kernel. For a refinement, it rebuilds what the refiner saw, and
    the harness before and after.
    """
    result = store().replay(target)
    lines: list[Line] = []
    for text in result.refiner_saw:
        lines += [[Span("The refiner saw:", "bold")], *([f"  {t}"] for t in text.split("\n")), []]
    tally = f"{result.matched:,} of {counted(result.requests, 'request')} matched"
    lines.append([Span(tally, "red" if result.divergence else "green")])
    if result.encoder_changed:
        lines.append([f"{result.encoder_changed:,} by content alone: their encoder has changed"])
    if result.harness_digest_before:
        lines.append([f"harness before {result.harness_digest_before}"])
    after = "after " if result.harness_digest_before else "at its end"
    lines.append([f"harness {after} {result.harness_digest}"])
    report(as_json, result, lines)
    if at := result.divergence:
        raise RefoldError(f"replay diverged at #{at.position}: {at.message}; run `refold verify`")


@click.command(epilog=examples("refold verify", 'refold verify --head "$(cat saved-head)"'))
@click.option("--head", metavar="HEAD", help="A head that an earlier verify printed.")
@json_option
def verify(head: str | None, as_json: bool) -> None:
    """Check every event's hash, and every blob.

    Keep the head that it prints somewhere else. Given that head later, it also catches a cut
    tail, a removed stream, and a log that was rewritten with fresh hashes.
    """
    result = store().verify(head)
    lines: list[Line] = [[Span(problem.message, "red")] for problem in result.problems]
    if result.ok:
        lines.append([Span("ok", "green"), f": {counted(result.events, 'event')} verified"])
        lines.append([f"head {result.head}"])
    report(as_json, result, lines)
    if not result.ok:
        raise RefoldError(f"verification failed: {result.problems[0].message}; restore a backup")


@click.command(epilog=examples("refold rebuild"))
@json_option
def rebuild(as_json: bool) -> None:
    """Throw the caches away, and fold all state again from the log."""
    from ...core import session
    from ..api import trail_cache
    from ..store.state_cache import discard_states

    opened = store()
    home = opened._home
    events = sum(1 for _ in opened.events())
    rows = home.index.rebuild()
    trail_cache.rebuild(home.log)
    discard_states(home.path)
    for row in rows.values():
        session.fold(session.Session(), home.stream(row.stream))
    found = {
        "events": events,
        "sessions": len(rows),
        "refinements": len(home.harness().refinements),
    }
    sizes = [counted(count, name[:-1]) for name, count in found.items()]
    report(as_json, found, [[f"Rebuilt {sizes[1]} and {sizes[2]} from {sizes[0]}."]])
