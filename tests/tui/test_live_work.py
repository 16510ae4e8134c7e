"""Watching, steering and stopping work in the UI, on a real daemon. Only the model is scripted."""

import base64
import json
import os
import threading

import psutil
import pytest
from PIL import Image

from refold import RefoldError, ScriptedResponse, UsageError
from refold.core.corrections import INTERRUPTED
from support.cli import eventually
from support.live import Held, ended
from support.scripts import assert_sound, cells, data, delta, outputs, sse, told
from support.ui import using

pytestmark = pytest.mark.anyio

LEAVE = "%%bash\nsleep 601 &\n(trap '' TERM; sleep 602; true) &"
WATCHED = "print([job.command for job in jobs()])\n!echo step $((6 * 7)); sleep 603"


async def test_a_cell_streams_its_jobs_stop_and_a_reply_is_kept(script, store, work, cli):
    Image.new("RGB", (3, 2), "red").save(work / "a shot.png")
    over = threading.Event()

    def half_written():
        call = {"index": 0, "id": "c", "function": {"name": "ipython"}}
        call["function"]["arguments"] = json.dumps({"code": "open('ran', 'w')"})
        yield sse(delta(content="The plan: 1."), delta(tool_calls=[call]))
        over.wait(60)

    turns = cells(LEAVE, WATCHED), ScriptedResponse(200, half_written()), "Went on."
    model = script(*turns, provider={"model_keys": {"input": ["text", "image"]}})

    async with using(store, size=(100, 50), name="s") as person:
        await person.say(f"See '{work}/a shot.png'")
        await person.sees("1 image", "│ step 42", "Running cell 2 · ", "'sleep 601'")
    async with using(store, resume="s", size=(100, 50)) as person:
        await person.sees("│ step 42")
        found = {job["command"]: job["id"] for job in cli.json("jobs", "s")}
        assert found.keys() == {"sleep 601", "bash, running sleep 602"}
        first, stubborn = map(
            psutil.Process, (found["sleep 601"], found["bash, running sleep 602"])
        )
        [below] = stubborn.children()
        for stranger in (os.getpid(), data(store, "kernel.started")[0]["pid"], below.pid):
            with pytest.raises(UsageError, match="no job"):
                store.stop_jobs("s", stranger)
        await person.say("/jobs ")
        await person.sees("Stop all", "sleep 601")
        await person.press("down", "enter")
        await person.sees("Stopped 1 job.")
        await person.say("/jobs stop all")
        await person.until(lambda: not any(one.is_running() for one in (first, stubborn, below)))

        await person.say("Use tabs", "tab")
        await person.sees("edit queued")
        await person.press("alt+up")
        await person.has_typed("Use tabs")
        await person.sees("Withdrawn.", but_not="queued until")
        await person.press("escape")
        await person.sees("the shell command was stopped")
        await person.say(", not spaces")
        await person.sees("The plan: 1.", "being written")
        await person.press("escape")
        await person.sees("The plan: 1.", "interrupted  /continue", but_not="[interrupted]")
        await person.sees(but_not="being written")
        over.set()
        await person.say("/continue ")
        await person.sees("Went on.")

    *_, edited, kept, mark = model.requests[-1].json["messages"]
    assert (edited["content"], mark["content"]) == ("Use tabs, not spaces", INTERRUPTED)
    assert (kept["role"], kept["content"], kept.get("tool_calls")) == (
        "assistant",
        "The plan: 1.",
        None,
    )
    assert "Use tabs" not in told(model.requests[-1])
    assert base64.b64encode((work / "a shot.png").read_bytes()) in model.requests[0].body
    assert ("step 42" in outputs(store)[1], (work / "ran").exists()) == (True, False)
    assert_sound(store)


def test_a_message_is_either_withdrawn_or_delivered(script, store, cli):
    held = Held()
    model = script(lambda request: held(request) if told(request) == ["Wait."] else "Done.")
    session = store.start("Wait.")
    held.await_request()
    idle, stopped = (store.send(session, text, follow_up=True) for text in ("Idle.", "Stopped."))
    store.stop(session)
    held.let_go()
    assert cli("withdraw", session).out == "Stopped.\n"
    assert store.withdraw(session, idle.id).text == "Idle."
    assert store.withdraw(session, stopped.id).text == "Stopped."
    with pytest.raises(UsageError, match="still queued"):
        store.withdraw(session)

    first = store.send(session, "Go.")
    ended(store, session, 2)
    with pytest.raises(RefoldError, match="already delivered"):
        store.withdraw(session, first.id)
    delivered = ["Wait.", "Go."]
    for number in range(6):
        sent = store.send(session, text := f"Race {number}.")
        threading.Event().wait(number / 40)
        try:
            store.withdraw(session, sent.id)
        except RefoldError:
            delivered.append(text)
    store.send(session, "Last.")
    eventually(lambda: told(model.requests[-1])[-1] == "Last.")

    assert told(model.requests[-1]) == [*delivered, "Last."]
