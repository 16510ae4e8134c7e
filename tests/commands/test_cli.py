"""The command line as a person meets it."""

import json
import os
import pty
import subprocess
import sys

import pytest

import refold
from refold.cli import group
from support.cli import COMMAND
from support.scripts import cells, data, memory, proposing


def test_the_answer_goes_to_stdout_and_progress_to_stderr(cli, script, work):
    (work / "n.txt").write_text("41")
    script(cells("int(open('n.txt').read()) + 1"), "It is 42.")

    run = cli("-p", "Add one.", "--name", "sum")

    assert run.out == "It is 42.\n"
    assert "In [1] int(open" in run.err
    [session] = cli.rows("list")
    assert session.keys() >= {"id", "name", "parent", "status", "tokens", "cost", "pid"}
    assert (session["name"], session["status"]) == ("sum", "done")
    events = cli.rows("log", "sum")
    assert events == cli.rows("log", session["id"][:4])
    assert [event["version"] for event in events] == list(range(1, len(events) + 1))
    by_type = {event["type"]: event for event in events}
    assert by_type["cell.finished"]["cause"] == by_type["cell.started"]["id"]
    assert [event["type"] for event in cli.rows("log", "--type", "cell")] == [
        "cell.started",
        "cell.finished",
    ]


def test_a_failed_refine_is_not_called_done(cli, store, script):
    script("ok", refine=["No JSON here."])
    session = store.run("work").session

    run = cli("-p", "-c", "/refine", status=1)

    assert f"session {session[:8]} /refine failed" in run.err
    assert "done" not in run.err


def test_a_turn_takes_two_commits(store, script, monkeypatch):
    script(cells("1"), cells("2"), cells("3"), "done")
    batches, append = [], store.services.log.append

    def counted(records):
        # A snapshot shares whichever commit comes next, or has its own if none comes soon.
        if types := [r.header.type for r in records if r.header.type != "kernel.snapshotted"]:
            batches.append(types)
        return append(records)

    monkeypatch.setattr(store.services.log, "append", counted)
    store.run("work")

    turn = [["model.replied", "cell.started"], ["cell.finished", "model.requested"]]
    second = batches.index(turn[1]) + 1
    assert batches[second : second + 4] == turn * 2


def test_files_and_piped_input_join_the_prompt(cli, script, work):
    (work / "a.txt").write_text("from a file\r\n", "utf-16")
    model = script("ok")

    cli("-p", "@bob asks", "@a.txt", stdin=b"\xef\xbb\xbffrom a pipe\n")

    sent = model.requests[0].json["messages"][1]["content"]
    assert sent == '@bob asks\n\n<file name="a.txt">\nfrom a file\n</file>\n\nfrom a pipe'


def test_instruction_files_are_loaded_outermost_first_and_recorded(store, script, work):
    (work / ".git").mkdir()
    (work / "sub").mkdir()
    (work / "AGENTS.md").write_text("outer rule")
    (work / "CLAUDE.md").symlink_to("AGENTS.md")
    (work / "sub" / "CLAUDE.md").write_text("inner rule")
    model = script("one", "two", "three")
    session = store.run("work", cwd=work / "sub", rules=["never push"]).session
    store.run("unchanged", resume=session)
    (work / "AGENTS.md").write_text("changed rule")
    store.run("changed", resume=session)

    first, _, last = (request.json["messages"][0]["content"] for request in model.requests)
    assert first.count("outer rule") == 1
    assert first.index("outer rule") < first.index("inner rule") < first.index("never push")
    assert "changed rule" in last
    assert "never push" in last
    assert len(data(store, "system.rendered")) == 2
    assert store.replay(session).matched == 3


def test_continue_takes_this_folders_latest_session(cli, store, script, tmp_path):
    model = script("a", "b", "c", "d")
    store.run("older")
    store.run("newer")
    store.run("elsewhere", cwd=tmp_path)

    cli("-p", "-c", "go on")

    assert model.requests[-1].json["messages"][1]["content"] == "newer"
    again = cli("-p", "-c")
    assert again.out == "d\n"
    assert "nothing left" in again.err


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--no-such-flag"], "--no-such-flag"),
        (["lst"], "refold list"),
        (["fix the bug"], "add -p"),
        (["-p"], "no task"),
        (["-p", "-c"], "no session to continue"),
        (["-p", "-r", "nobody"], "no session 'nobody'"),
        (["-p", "/refine"], "add -c"),
        (["-p", "x", "--cwd", "absent"], "not a folder"),
        (["-p", "x", "--thinking", "hard"], "thinking is one of"),
        (["-p", "x", "@absent.txt"], "absent.txt"),
        (["show", "9" * 25], "no event"),
        (["show", "r-404"], "no refinement"),
        (["replay", "nobody"], "no session"),
        (["log", "--type", "cel.started"], "cell.started"),
        (["verify", "--head", "12"], "POSITION:DIGEST"),
        (["harness", "list", "--at", "999"], "no event #999"),
        (["harness", "set", "note", "x"], "memory"),
        (["harness", "set", "memory", "x"], "needs a title and content"),
        (["harness", "delete", "memory", "x"], "no such entry"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_usage_gets_one_line_and_status_2(cli, script, arguments, told):
    script()

    assert told in cli.refusal(*arguments, status=2)


def test_escape_sequences_never_reach_the_terminal(cli, script):
    nasty = "\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e"
    script(
        refold.ScriptedReply(nasty, [f"print({nasty!r})  # \x1b[2J"]),
        f"answer {nasty}",
        refine=[proposing(memory("m", nasty, title=nasty, reason=nasty), summary=nasty)],
    )
    runs = [cli("-p", nasty), cli("-p", "-c", "/refine")]
    [refinement] = cli.rows("refinements")
    commands = [["list"], ["log"], ["refinements"], ["harness", "list"], ["harness", "diff", 0]]
    commands += [["replay", refinement["id"]], ["log", "--json"]]
    for type in ("cell.finished", "model.requested"):
        commands.append(["show", cli.rows("log", "--type", type)[-1]["position"]])

    runs += [cli(*command) for command in commands]

    assert "answer \\x1b]0;title\\x07" in runs[0].out
    assert not set("\x1b\x07\x9b\r\u202e") & set("".join(run.out + run.err for run in runs))


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour(store, variables, coloured):
    made = store.set_entry("memory", "m", title="T", content="C")
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", **variables}

    subprocess.run([*COMMAND, "show", made.id], stdout=theirs, env=environment, check=True)

    shown = b""
    while b"+ C" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert (b"\x1b[32m+ title: T" in shown) == coloured


def test_log_follow_prints_events_as_they_come(cli, store):
    store.set_entry("memory", "a", title="T", content="C")
    follower = cli.start("log", "--follow", "--json", "--type", "refinement.applied")
    follower.stdout.readline()

    made = store.set_entry("memory", "b", title="T", content="C")

    assert json.loads(follower.stdout.readline())["data"]["refinement"] == made.id


def test_reading_commands_load_no_kernel_or_network_code(store, script):
    script("hi")
    session = store.run("hello").session
    program = (
        f"import sys, refold.cli; assert refold.cli.exit_status(['replay', '{session}']) == 0\n"
        "print({'httpx', 'jupyter_client', 'IPython', 'structlog', 'zmq'} & set(sys.modules))"
    )

    assert subprocess.check_output([sys.executable, "-c", program]).endswith(b"set()\n")


def test_help_lists_every_command_and_the_version_prints(cli):
    listed = cli("--help").out

    assert all(f"\n    {name} " in listed for name in group.list_commands())
    assert cli("--version").out == f"refold {refold.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["--version"], set()), (["--help"], {"run"}), (["fork", "--help"], {"fork"})],
)
def test_only_the_command_that_is_asked_for_is_imported(arguments, expected):
    program = f"import sys, refold.cli; refold.cli.exit_status({arguments}); print(*sys.modules)"

    printed = subprocess.check_output([sys.executable, "-c", program], text=True)

    prefix = "refold.adapters.commands."
    imported = {name.removeprefix(prefix) for name in printed.split() if name.startswith(prefix)}
    assert imported - {"catalog", "common", "run_flags"} == expected
