"""`--mode rpc`, over the command's pipes and against a scripted model."""

import base64
import io
import json
import subprocess
import threading
from contextlib import contextmanager

import pytest
from PIL import Image

from refold import UsageError
from refold.adapters.rpc import requests
from support.cli import COMMAND, eventually
from support.scripts import assert_sound, billed, cells, outputs, refusal, sent, told


class Client:
    def __init__(self, process):
        self.process, self.events, self._count = process, [], 0

    def write(self, **command):
        self._count += 1
        self.process.stdin.write(json.dumps({"id": self._count, **command}).encode() + b"\n")
        self.process.stdin.flush()

    def until(self, type):
        for line in map(json.loads, self.process.stdout):
            if line["type"] == type:
                return line
            self.events.append(line)
        raise AssertionError(self.process.stderr.read())

    def _response(self, type, fields):
        self.write(type=type, **fields)
        response = self.until("response")
        assert (response["id"], response["command"]) == (self._count, type)
        return response

    def __call__(self, type, **fields):
        response = self._response(type, fields)
        assert response["success"], response
        return response.get("data")

    def refusal(self, type, **fields):
        return self._response(type, fields)["error"]

    def ask(self, message):
        self("prompt", message=message)
        return self.until("agent_end")


@contextmanager
def connected(*flags):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "--mode", "rpc", *flags], **pipes) as process:
        try:
            yield Client(process)
            _, errors = process.communicate()
            assert (process.returncode, b"Traceback" in errors) == (0, False), errors
        finally:
            process.kill()


def add_model(home, **model):
    models = json.loads((home / "models.json").read_text())
    models["providers"]["scripted"]["models"].append(model)
    (home / "models.json").write_text(json.dumps(models))


def test_a_client_steers_follows_up_aborts_and_changes_the_model(script, store, home, work):
    release = threading.Event()
    model = script(
        lambda request: release.wait(60) and cells("x = 42"),
        "Steered.",
        "Followed.",
        cells("open('began', 'w').close(); import time; time.sleep(600)"),
        cells("print(x)"),
        "Still 42.",
        "Late.",
    )
    add_model(home, id="qwen3:8b", reasoning=True)
    with connected() as rpc:
        rpc("prompt", message="Set x.")
        assert rpc.events == []
        eventually(lambda: model.requests)
        assert "streamingBehavior" in rpc.refusal("prompt", message="More.")
        assert "working" in rpc.refusal("compact")
        rpc("follow_up", message="Afterwards.")
        rpc("prompt", message="Rather\u2028this.", streamingBehavior="steer")
        assert rpc("set_model", provider="scripted", modelId="qwen3:8b")["id"] == "qwen3:8b"
        rpc("set_thinking_level", level="high")
        state = rpc("get_state")
        assert (state["isStreaming"], state["thinkingLevel"]) == (True, "high")
        queue = {"queuedCount": 2, "steering": ["Rather\u2028this."], "followUps": ["Afterwards."]}
        assert state["sessionActions"] == queue
        release.set()
        end = rpc.until("agent_end")
        assert sent(model, "turn") == ["Set x.", "Rather\u2028this.", "Afterwards."]
        asked = model.requests[1].json
        assert (asked["model"], asked["reasoning_effort"]) == ("qwen3:8b", "high")
        assert [event["type"] for event in rpc.events].count("agent_start") == 1
        assert rpc("get_messages")["messages"] == end["messages"]

        rpc("prompt", message="Wait.")
        eventually((work / "began").exists)
        rpc("follow_up", message="Queued.")
        rpc("abort")
        assert (rpc.events[-1]["type"], rpc.events[-1]["status"]) == ("agent_end", "interrupted")
        assert rpc("get_state")["sessionActions"]["followUps"] == ["Queued."]
        assert rpc.ask("And x?")["status"] == "done"
        assert outputs(store)[-1] == "42"
        assert sent(model, "turn")[-1] == "Queued."
        assert rpc("get_last_assistant_text") == {"text": "Late."}
    assert_sound(store)


def test_a_client_sends_images_and_templates_and_asks_a_side_question(script, store, home):
    (home / "prompts").mkdir()
    (home / "prompts" / "fix.md").write_text("Fix $1.")
    Image.new("RGB", (3, 2)).save(png := io.BytesIO(), "PNG")
    encoded, release = base64.b64encode(png.getvalue()), threading.Event()
    images = [{"type": "image", "data": encoded.decode(), "mimeType": "image/png"}]
    model = script(
        lambda request: release.wait(60) and "Fixed.",
        "Seen.",
        btw=["Meanwhile.", "Afterwards."],
        provider={"model_keys": {"input": ["text", "image"]}},
    )
    with connected() as rpc:
        assert rpc("get_commands")["commands"][-1]["name"] == "fix"
        assert "no whole PNG" in rpc.refusal("prompt", message="Look.", images=[{"data": "AAAA"}])
        rpc("prompt", message="/fix this", images=images)
        eventually(lambda: model.requests)
        rpc("follow_up", message="", images=images)
        rpc("prompt", message="/btw What now?")
        assert rpc.until("message_end")["message"]["content"] == "Meanwhile."
        for text, said in {
            "/effort": "The effort is the provider's default.",
            "/goal": "There is no goal.",
            "/name fixing": "The session is named fixing.",
        }.items():
            rpc("prompt", message=text)
            assert rpc.events[-1]["message"]["content"] == said
        release.set()
        assert rpc.until("agent_end")["status"] == "done"
        asked = model.requests[-1].body
        assert (b"Fix this." in asked, asked.count(encoded)) == (True, 2)
        assert [m["content"] for m in rpc.ask("/btw And now?")["messages"]] == ["Afterwards."]
    assert_sound(store)


def test_a_client_compacts_forks_and_changes_sessions(script, store, home):
    model = script(
        billed("One.", 100, 7),
        billed("Two.", 200, 7),
        "Another two.",
        refusal("No such thing."),
        compact=[refusal("Not now."), billed("A summary.", 50, 7)],
    )
    add_model(home, id="other")
    with connected("--name", "first", "--model", "scripted/script") as rpc:
        first = rpc("get_state")["sessionFile"]
        assert "nothing to compact" in rpc.refusal("compact")
        rpc.ask("First.")
        rpc.ask("Second.")
        assert "Not now." in rpc.refusal("compact")
        assert "A summary." in rpc("compact", customInstructions="the numbers")["summary"]
        assert "the numbers" in sent(model, "compact")[-1]
        stats = rpc("get_session_stats")
        assert (stats["userMessages"], stats["tokens"]["total"], stats["cost"]) == (2, 371, 0)

        assert [m["id"] for m in rpc("get_available_models")["models"]] == ["script", "other"]
        assert rpc("cycle_model")["model"]["id"] == "other"
        entry = rpc("get_fork_messages")["messages"][1]["entryId"]
        assert rpc("fork", entryId=entry) == {"text": "Second.", "cancelled": False}
        assert store.sessions()[-1].status == "idle"
        rpc.ask("Instead.")
        assert told(model.requests[-1]) == ["First.", "Instead."]
        assert model.requests[-1].json["model"] == "other"

        assert "already named" in rpc.refusal("set_session_name", name="first")
        rpc("clone")
        assert rpc("get_state")["messageCount"] == 4
        rpc("new_session")
        assert rpc("get_messages") == {"messages": []}
        failed = rpc.ask("Fail.")
        assert (failed["status"], "No such thing." in failed["error"]) == ("failed", True)
        assert rpc.ask("/goal")["messages"][0]["content"] == "There is no goal."
        assert "no session" in rpc.refusal("switch_session", sessionPath="/a/b.jsonl")
        rpc("switch_session", sessionPath=first)
        assert rpc("get_state")["sessionName"] == "first"
    assert len(store.sessions()) == 4
    assert_sound(store)


def test_bad_lines_get_errors_and_the_work_is_finished_after_the_input_ends(script, cli):
    script("Answered.")
    refused = {
        b"{nope": "not JSON",
        b"\xff\xfe": "not JSON",
        b'{"id": NaN, "type": "abort"}': "finite",
        b"[" * 100_000: "nests",
        b"[]": "an object",
        b'{"type": 3}': "Expected `str`",
        b'{"type": "bash", "command": "ls"}': "unsupported command 'bash'",
        b'{"type": "prompt"}': "message is missing",
        b'{"type": "prompt", "message": " "}': "empty",
        b'{"type": "prompt", "message": "/nope"}': "unknown command",
        b'{"type": "prompt", "message": "a", "streamingBehavior": "now"}': "steer, followUp",
        b'{"type": "steer", "message": "a", "images": [{}]}': "image",
        b'{"type": "set_model", "provider": "scripted", "modelId": "x"}': "unknown model",
        b'{"type": "set_thinking_level", "level": "most"}': "one of off",
        b'{"type": "fork", "entryId": "1"}': "no message",
    }
    last = b'\xef\xbb\xbf{"type": "prompt", "message": "a\xe2\x80\xa8b \\ud800"}\r\n\r\n'

    out = cli("--mode", "rpc", stdin=b"\n".join([*refused, last])).out

    lines = [json.loads(line) for line in out.splitlines()]
    for line, error in zip(lines, refused.values(), strict=False):
        assert (line["success"], error in line["error"]) == (False, True), line
    assert lines[0]["command"] == "parse"
    assert lines[len(refused)] == {"type": "response", "command": "prompt", "success": True}
    assert lines[-1]["messages"][-1]["content"][0]["text"] == "Answered."


def test_a_line_that_is_too_long_is_refused_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(requests, "MAX_LINE_BYTES", 8)

    fits, long, last = requests.split(io.BytesIO(b'{"a": 1}\n' + b" " * 99 + b'{}\n{"b":\r2}'))

    assert [requests.parse(fits), requests.parse(last)] == [{"a": 1}, {"b": 2}]
    with pytest.raises(UsageError, match="the line is over"):
        requests.parse(long)
