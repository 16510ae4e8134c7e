"""Events and sessions, a line each or in full."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from ...core.harness.state import short_id
from ...core.log.streams import session_of
from ...core.text import counted, one_line
from ...projections.views import Event, Session
from .screen import Line, Span, status, table

_FAMILY_STYLES = {"model": "blue", "cell": "cyan", "refine": "yellow", "refinement": "yellow"}
_TELLING_FIELDS = ("status", "outcome", "method", "summary", "reason", "error", "detail")
_TEXT_FIELDS = ("instructions", "text", "code", "output", "shape")


def local_time(time: str, form: str = "%Y-%m-%d %H:%M") -> str:
    try:
        return datetime.fromisoformat(time).astimezone().strftime(form)
    except ValueError:
        return time


def reply_text(data: dict[str, Any]) -> str:
    return "".join(part["text"] for part in data["parts"] if part["type"] == "text")


def restore_summary(data: dict[str, Any]) -> str:
    parts = ["restored" if data["snapshot"] else "restarted with no variables"]
    if data["lost"]:
        parts.append("lost " + ", ".join(f"{name} ({why})" for name, why in data["lost"].items()))
    if data["later_cells"]:
        parts.append("without what was set by cell " + ", ".join(map(str, data["later_cells"])))
    return "; ".join(parts)


def event_line(event: Event, width: int) -> Line:
    place = (session_of(event.stream) or event.stream.rpartition("/")[2])[:8]
    start = f"{f'#{event.position}':>6} {local_time(event.time, '%H:%M:%S')} {place:<8} "
    style = _FAMILY_STYLES.get(event.type.partition(".")[0], "")
    told = one_line(summary_of(event), max(30, width - len(start) - 21))
    return [Span(start, "dim"), Span(f"{event.type:<19} ", style), told]


def summary_of(event: Event) -> str:
    data = event.data
    match event.type, data:
        case _ if event.erased and not data:
            return "[erased]"
        case "erasure.started", {"bodies": dict(bodies), "sessions": list(sessions)}:
            deleted = f"; deletes {', '.join(sessions)}" if sessions else ""
            return counted(len(bodies), "event") + deleted
        case "model.requested", {"model": {"provider": provider, "id": model}}:
            return f"{data.get('purpose')} to {provider}/{model}"
        case "model.replied", {"parts": list(parts)}:
            calls = sum(part["type"] == "tool_call" for part in parts)
            return f"[{counted(calls, 'call')}] {reply_text(data)}" if calls else reply_text(data)
        case "kernel.started", {"python": python}:
            return f"Python {python}, sandbox {data.get('sandbox') or 'off'}"
        case "kernel.snapshotted", {"cell": cell, "variables": int(count), "size": int(size)}:
            unsaved = f"; not {', '.join(data['unsaved'])}" if data.get("unsaved") else ""
            return f"{counted(count, 'variable')} after cell {cell}, {size:,} bytes{unsaved}"
        case "kernel.restored", {"snapshot": _, "lost": dict(), "later_cells": list()}:
            return restore_summary(data)
        case "blobs.dropped" | "snapshots.approved", {"snapshots": list(snapshots)}:
            return counted(len(snapshots), "snapshot")
        case "workspace.checkpointed", {"reason": why, "files": int(count), "size": int(size)}:
            skipped = f"; {data['skipped_count']} skipped" if data.get("skipped_count") else ""
            return f"{why}: {counted(count, 'file')}, {size:,} bytes{skipped}"
        case "files.changed", {"files": list(files), "count": int(count)}:
            paths = [*(file["path"] for file in files), *data.get("skipped", ())]
            return f"{counted(count + data.get('skipped_count', 0), 'file')}: {', '.join(paths)}"
        case "model.switched", {"model": model, "reason": reason}:
            return f"to {model} ({reason})"
        case "run.suspended", {"seconds": seconds}:
            return f"for {seconds:,.0f} s so far"
        case "history.probed", {"suspects": list(suspects), "shown": shown}:
            return f"trying with {shown} of {counted(len(suspects), 'message')}"
        case "context.compacted", {"text": str(text)}:
            return f"its start is now a summary of {counted(len(text), 'character')}"
        case "btw.finished", {"question": question}:
            return f"{question}: {data.get('error') or data.get('answer')}"
        case "agent.spawned", {"name": name, "task": task}:
            return f"{name}: {task}"
        case "gate.started" | "gate.finished", {"command": command}:
            return f"`{command}` {data.get('status', '')}"
        case "autonomy.set", {"autonomy": {"limits": dict(limits)}}:
            shown = {name: most for name, most in limits.items() if name != "before_goal"}
            return ", ".join(f"{name} {most:,}" for name, most in shown.items() if most is not None)
        case "goal.changed", {"status": status, "text": text}:
            why = f", as {data['reason']}" if data.get("reason") else ""
            return f"{status}{why}: {text}"
        case "worker.started", {"pid": pid}:
            return f"process {pid}"
        case "source.read", {"line": line, "entry": entry}:
            kind = entry.get("customType") or entry.get("type") if isinstance(entry, dict) else ""
            return f"line {line} {kind or ''}"
        case "message.taken", {"withdrawn": True}:
            return "it was withdrawn"
        case "message.taken", {"refusal": refusal}:
            return refusal or "without showing it to the model"
        case _, {"setup": {"model": model, "workspace": workspace, "name": name}}:
            return f"{model} in {workspace}" + (f", named {name}" if name else "")
        case _, {"segments": list(segments)}:
            return ", ".join(filter(None, map(_segment_name, segments)))
        case _, {"checks": list(checks)}:
            return ", ".join(f"{c['name']} {'passed' if c['passed'] else 'failed'}" for c in checks)
    words = [data[name] for name in (*_TELLING_FIELDS, *_TEXT_FIELDS) if data.get(name)]
    return " ".join([short_id(str(data.get("refinement") or "")), *map(str, words)])


def _segment_name(segment: dict[str, Any]) -> str:
    if entry := segment.get("entry"):
        deleted = " (deleted)" if segment["source"] == "removal" else ""
        return f"{entry['kind']} {entry['id']}{deleted}"
    return "" if segment["source"] == "heading" else str(segment.get("path", segment["source"]))


def event_lines(event: Event, cause: int | None) -> Iterator[Line]:
    yield [Span(f"#{event.position} {event.type}", "bold")]
    envelope = {"id": event.id, "time": event.time, "actor": event.actor, "digest": event.digest}
    if cause:
        envelope["cause"] = f"#{cause}"
    for name, value in envelope.items():
        yield [Span(f"{name:<7}{value}", "dim")]
    yield []
    yield from outline(event.data)


def outline(data: Any, indent: str = "") -> Iterator[Line]:
    """JSON-like data as an indented outline, in which long text keeps its own lines."""
    items = data.items() if isinstance(data, dict) else enumerate(data)
    for key, value in items:
        name = Span(f"{indent}{key}:", "cyan")
        if isinstance(value, dict | list) and value:
            yield [name]
            yield from outline(value, indent + "  ")
        elif isinstance(value, str) and "\n" in value.rstrip("\n"):
            yield [name]
            yield from ([f"{indent}  {line}"] for line in value.rstrip("\n").split("\n"))
        else:
            yield [name, " ", value.rstrip("\n") if isinstance(value, str) else json.dumps(value)]


def dollars(cost: float | None) -> str:
    return "-" if cost is None else "<$0.0001" if 0 < cost < 0.0001 else f"${cost:.4f}"


def as_trees(sessions: list[Session]) -> Iterator[tuple[str, Session]]:
    """Each after its parent, with the line that leads to it."""
    known, below = {s.id for s in sessions}, defaultdict[str | None, list[Session]](list)
    for session in sessions:
        below[session.parent if session.parent in known else None].append(session)
    waiting = [("", root) for root in reversed(below[None])]
    while waiting:
        branch, session = waiting.pop()
        yield branch, session
        trunk = branch.replace("├─", "│·").replace("└─", "··")
        for at, child in enumerate(reversed(below[session.id])):
            waiting.append((trunk + ("├─" if at else "└─"), child))


def session_table(sessions: list[Session]) -> list[Line]:
    return table(
        ("ID", "NAME", "STATUS", "UPDATED", "MODEL", "TOKENS", "COST", "TASK"),
        (
            [
                f"{branch}{s.id[:8]}",
                s.name or "-",
                Span(f"running on {s.host}", status("running").style)
                if s.host
                else status(s.status),
                local_time(s.updated),
                s.model,
                f"{s.tokens:,}",
                dollars(s.cost),
                one_line(s.task, 40),
            ]
            for branch, s in as_trees(sessions)
        ),
    )
