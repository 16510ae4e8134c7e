"""Writes small files in Prime Agent's formats."""

import json
from datetime import UTC, datetime, timedelta


class PrimeHome:
    def __init__(self, path):
        self.path = path
        self._clock = datetime(2025, 3, 1, tzinfo=UTC)

    def now(self):
        self._clock += timedelta(seconds=1)
        return self._clock.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def session(self, id="root-1", **header):
        return PrimeSession(self, self.path / "sessions" / f"file-of-{id}.jsonl", id, **header)

    def entry(self, id, content, kind="memory", **more):
        now = self.now()
        fields = {"title": id, "content": content, "created_at": now, "updated_at": now}
        return {"id": id, "kind": kind, **fields, "metadata": {}, **more}

    def updated(self, entry, content):
        return {**entry, "content": content, "updated_at": self.now()}

    def state(self, *entries, folder=None):
        path = (folder or self.path) / "harness" / "harness_state.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        kinds = {}
        for entry in entries:
            kinds.setdefault(entry["kind"], {})[entry["id"]] = entry
        path.write_text(json.dumps({"schema": 1, "entries": kinds}, indent=2))
        return path


class PrimeSession:
    def __init__(self, home, path, id, version=3, artifacts=None, **header):
        self.home, self.path, self.id, self.version = home, path, id, version
        self.artifacts = artifacts or home.path / "session-artifacts" / id
        self.leaf, self._count = None, 0
        path.parent.mkdir(parents=True, exist_ok=True)
        header = {"id": id, "timestamp": home.now(), "cwd": "/gone/project", **header}
        self.write({"type": "session", **({"version": version} if version > 1 else {}), **header})

    def write(self, line):
        text = line if isinstance(line, str) else json.dumps(line, ensure_ascii=False) + "\n"
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text)

    def add(self, type, **fields):
        self._count += 1
        id = f"e{self._count}"
        tree = {"id": id, "parentId": self.leaf} if self.version > 1 else {}
        self.write({"type": type, **tree, "timestamp": self.home.now(), **fields})
        self.leaf = id
        return id

    def message(self, role, content=None, **fields):
        return self.add("message", message={"role": role, "content": content, **fields})

    def reply(self, *blocks, **fields):
        content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
        return self.message("assistant", content, provider="acme", model="m1", **fields)

    def result(self, id, text, **fields):
        return self.message("toolResult", [{"type": "text", "text": text}], toolCallId=id, **fields)

    def turn(self, question, answer):
        self.message("user", question)
        return self.reply(answer)

    def refine(self, id, *edits, **fields):
        data = refinement(id, *edits, **fields)
        self.add("custom", customType="prime-agent.refinement", data=data)
        return data

    def state(self, *entries):
        return self.home.state(*entries, folder=self.artifacts)

    def child(self, id):
        return PrimeSession(
            self.home,
            self.artifacts / f"sub-{id}" / f"{id}.jsonl",
            id,
            artifacts=self.artifacts / "session-artifacts" / id,
            parentSession=f"/elsewhere/{self.path.name}",
            rlmDepth=1,
        )


def call(id, name="ipython", **arguments):
    return {"type": "toolCall", "id": id, "name": name, "arguments": arguments}


def edit(before, after, **more):
    sides = {name: side for name, side in (("before", before), ("after", after)) if side}
    return {"applied": True, **sides, **more}


def refinement(id, *edits, **fields):
    return {"id": id, "summary": f"About {id}", "appliedEdits": edits, "scope": "local", **fields}
