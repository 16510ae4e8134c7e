"""Effort, side questions, templates, the sandbox, all agents and Ctrl+G, in the UI."""

import tempfile

import pytest

from support.cli import COMMAND
from support.scripts import data, told
from support.terminal import on_a_terminal
from support.ui import using


@pytest.mark.anyio
async def test_from_a_template_to_a_side_question_and_back_through_all_agents(script, store, work):
    model = script("Fixed.", btw=["A **cookie**."])
    (work / ".refold/prompts").mkdir(parents=True)
    (work / ".refold/prompts/fix-it.md").write_text("!touch ran; mend [b]$1[/b] @notes")
    (work / "notes").write_text("Private.")

    async with using(store, size=(80, 40), sandbox="off", name="first") as person:
        await person.say("/thinking")
        await person.sees("Effort", "in use")
        await person.press("enter")
        await person.sees("The effort is default.")
        await person.say("/effort")
        await person.sees("in use")
        await person.press(*"high", "enter")
        await person.sees("The effort is high.", "high · c")
        await person.say("/sandbox")
        await person.sees("It is off", "--sandbox-write")
        await person.press("escape")

        await person.press(*"/fix")
        await person.sees("/fix-it", "!touch ran; mend [b]$1[/b]")
        await person.press("tab", *"login", "enter")
        await person.sees("count as your own words")
        await person.press("escape")
        await person.has_typed("/fix-it login")
        assert store.sessions() == []
        await person.press("enter")
        await person.sees("count as your own words")
        await person.press("enter")
        await person.sees("Fixed.")
        assert told(model.requests[0]) == ["!touch ran; mend [b]login[/b] @notes"]
        assert model.requests[0].json["reasoning_effort"] == "high"
        assert len(data(store, "template.approved")) == 1

        await person.say("/btw What was it?")
        await person.sees("conversation: What was it?", "A cookie.", but_not="/btw What")
        await person.say("/clear")
        await person.sees("new session", but_not="Fixed.")
        await person.say("/agents")
        await person.sees("Live agents", "first", "done", "(work) !touch")
        await person.press("enter")
        await person.sees("Fixed.", "A cookie.")
    assert not (work / "ran").exists()


def test_ctrl_g_takes_what_the_editor_saved_and_keeps_the_text_if_it_fails(
    script, tmp_path, monkeypatch
):
    editor = tmp_path / "editor"
    editor.write_text('#!/bin/sh\ngrep -q edited "$1" && exit 1\nprintf "_edited\\r\\n" >> "$1"\n')
    editor.chmod(0o700)
    monkeypatch.setenv("VISUAL", str(editor))
    monkeypatch.setenv("TMPDIR", temp := tempfile.mkdtemp(dir=tmp_path))

    script()
    with on_a_terminal([*COMMAND, "--sandbox", "off"]) as terminal:
        terminal.sees(b"for commands")
        terminal.type(b"draft\x07")
        terminal.sees(b"draft_edited")
        terminal.type(b"\x07")
        terminal.sees(b"$VISUAL")
        terminal.type(b"\x11")
        terminal.sees(b"Not sent: draft_edited")
    assert not list(tmp_path.joinpath(temp).glob("refold-message-*"))
