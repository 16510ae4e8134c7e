"""A start that is refused leaves nothing behind, whatever the cause and the mode."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from report.logs import PNG

import refold
from refold.adapters.app.open_session import OpenSession
from refold.adapters.sandbox import backends

CAUSES = {
    "no price": ({"max_cost": 1}, "price"),
    "certificates": ({"model": "mock/secure"}, "SSL_CERT_FILE"),
    "no sandbox": ({"sandbox": "on"}, "sandbox"),
    "bad flag": ({"thinking": "loud"}, "thinking"),
    "unknown model": ({"model": "absent/model"}, "absent"),
}


def keep_open(store, options):
    """As RPC and ACP do."""
    session = OpenSession(store.services, options, SimpleNamespace(event=lambda _: None))
    asyncio.run(session.open(None))


MODES = {
    "run": lambda store, options: store.run("Work.", **options),
    "image": lambda store, options: store.run("Work.", images=[PNG], **options),
    "live": lambda store, options: store.start("Work.", images=[PNG], **options),
    "client": keep_open,
    "trial": lambda store, options: store.run("Work.", trial="tasks.jsonl", **options),
    "eval": lambda store, options: store.evaluate("tasks.jsonl", **options),
}
CASES = [
    *(
        pytest.param(MODES[mode], *CAUSES[cause], id=f"{mode}, {cause}")
        for mode in MODES
        for cause in CAUSES
    ),
    pytest.param(MODES["run"], {"images": [b"no image"]}, "can't be sent", id="bad image"),
    pytest.param(MODES["image"], {"context": ["absent.txt"]}, "absent.txt", id="bad context"),
    pytest.param(MODES["eval"], {"without": ["r-absent"]}, "r-absent", id="bad arm"),
    pytest.param(
        lambda store, given: store.ablate("tasks.jsonl", **given), {}, "no entry", id="no entry"
    ),
]


@pytest.mark.parametrize(("start", "options", "said"), CASES)
def test_a_refused_start_leaves_no_log_session_or_project(
    store, home, work, monkeypatch, start, options, said
):
    # Nothing listens there, and nothing is sent.
    model = {"id": "plain", "input": ["text", "image"]}
    models = [model, {**model, "id": "secure", "baseUrl": "https://127.0.0.1:1/v1"}]
    provider = {"baseUrl": "http://127.0.0.1:1/v1", "api": "openai-completions", "apiKey": "none"}
    (home / "models.json").write_text(
        json.dumps({"providers": {"mock": {**provider, "models": models}}})
    )
    (home / "settings.json").write_text('{"defaultProvider": "mock", "defaultModel": "plain"}')
    tasks = (json.dumps({"id": f"t{n}", "prompt": f"{n}?", "answer": "4"}) for n in range(20))
    (work / "tasks.jsonl").write_text("\n".join(tasks))
    monkeypatch.setenv("SSL_CERT_FILE", str(work / "absent.pem"))
    monkeypatch.setattr(backends, "candidates", list)
    options = {"sandbox": "off", **options}

    with pytest.raises(refold.UsageError, match=said):
        start(store, options)
    assert not (home / "log.db").exists()

    store.services.log.create(store.services.world)
    with pytest.raises(refold.UsageError, match=said):
        start(store, options)
    assert store.sessions() == []
    assert said in ("no entry", "r-absent") or store.services.log.last_position() == 1


def test_a_broken_check_of_a_trial_leaves_no_log_and_a_doubtful_one_is_named(
    store, home, work, script, warnings
):
    def start(check):
        task = {"prompt": "Fix it.", "files": {"a.txt": "a"}, "check_files": {"b.txt": "b"}}
        lines = [{**task, "id": f"t{n}", "check": "false" if n else check} for n in range(5)]
        (work / "tasks.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return store.run("Work.", trial="tasks.jsonl", sandbox="off")

    script("Done.")

    with pytest.raises(refold.UsageError, match="task t0 can't run, since there is no program"):
        start("pytset")
    assert not [*home.glob("log.db*"), *home.glob("blobs/*/*")]

    assert start("bash absent.sh").answer == "Done."
    assert any("task t0 may be wrong: it needs absent.sh" in text for text in warnings)
