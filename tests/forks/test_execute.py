"""`replay --execute`."""

import socket
import subprocess

import pytest

import refold
from support.scripts import by_agent, cells, data, outputs, refiner_input


def test_cells_run_again_as_recorded_and_nothing_is_written(
    sandbox_works, store, script, work, tmp_path
):
    (work / "input").write_text("first")
    (tmp_path / "notes.txt").write_text("a context")
    store.set_entry("skill", "tool", title="t", content="c", code="def run(): return 1")
    first = f"""
import asyncio, os, tool
print(context, open("input").read(), os.getcwd(), object(), tool.run())
open("{work}/made", "w").write(os.getcwd())
print(await rlm.map([f"Q{{n}}" for n in range(6)] + ["long " * 300]))
x = await asyncio.gather(rlm.ask("A"), rlm.ask("B"))
print(await (await rlm("Write.", name="kid")).result(), "x" * 20_000)
"""
    root = [cells(first), "Done.", cells("print(x, open('input').read(), tool.run())"), "Done."]
    root[1:1] = [cells("import os; os._exit(3)"), cells("print(x, open('kid').read())")]
    kid = [cells("open('kid', 'w').write('from the kid')"), "Written."]
    model = script(by_agent(root=root, kid=kid), ask=lambda asked: refiner_input(asked)[:2].lower())
    session = store.run("Go.", context=[tmp_path / "notes.txt"]).session
    (work / "input").write_text("second")
    store.set_entry("skill", "tool", code="def run(): return 2")
    store.run("More.", resume=session)
    assert outputs(store, session)[2:] == ["['a', 'b'] from the kid", "['a', 'b'] second 2"]
    for file in work.iterdir():
        file.unlink()
    before = (store.verify().head, store.services.log.blobs.inventory(), len(model.requests))

    replay = store.replay(session, execute=True)

    assert (replay.divergence, replay.cells, replay.cells_matched) == (None, 4, 4)
    assert (
        store.verify().head,
        store.services.log.blobs.inventory(),
        len(model.requests),
    ) == before
    assert list(work.iterdir()) == []
    assert store.replay("kid", execute=True).cells_matched == 1


def test_the_first_divergence_is_a_diff_and_the_network_is_off(sandbox_works, store, script, cli):
    with socket.create_server(("127.0.0.1", 0)) as server:
        reach = f"socket.socket().connect_ex({server.getsockname()}) == 0"
        script(cells("import socket", f"print('reached', {reach})", "1"), "Done.")
        session = store.run("Go.").session
        done = cli("replay", session, "--execute", status=1)

    position = list(store.events(types=["cell.finished"]))[1].position
    assert "2 of 3 cells ran as recorded" in done.out
    assert "-reached True\n+reached False" in done.out
    assert f"#{position}: cell 2 printed something else" in done.err


@pytest.mark.parametrize(
    ("code", "message", "change"),
    [
        ("_ = await rlm.ask(mode)", "made a call to the host that is not on record", "two"),
        ("_ = mode == 'one' and await rlm.ask('Q')", "left out a call", "-"),
        ("_ = open('out', 'w').write(mode)", "out differs at the run's end", "-one\n+two"),
        ("open('out', 'w').write(mode + '\\n')", "out differs", "@@ -1 +1 @@\n-one\n+two"),
    ],
)
def test_calls_and_files_are_compared_too(store, script, monkeypatch, code, message, change):
    script(cells(f"import os; mode = os.environ['MODE']\n{code}"), "Done.", ask=["A."])
    monkeypatch.setenv("MODE", "one")
    session = store.run("Go.").session
    monkeypatch.setenv("MODE", "two")

    found = store.replay(session, execute=True, sandbox="off").divergence

    assert message in found.message
    assert change in found.diff


def test_a_set_prints_in_the_same_order_again(store, script, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    script(cells("import os; print(os.getenv('PYTHONHASHSEED'), {*'abcdefghijklm'})"), "Done.")
    session = store.run("Go.").session

    assert store.replay(session, execute=True, sandbox="off").divergence is None
    assert outputs(store, session)[0].startswith("None {")


def test_with_no_sandbox_it_runs_only_when_told_to(store, script, work, warnings, no_sandbox):
    (work / "input").write_text("text")
    script(cells("print(open('input').read())"), "Done.")
    session = store.run("Go.", sandbox="off", checkpoints=False).session

    for mode in (None, "auto"):
        with pytest.raises(refold.UsageError, match=r"needs the sandbox.*add --sandbox off"):
            store.replay(session, execute=True, sandbox=mode)

    assert store.replay(session, execute=True, sandbox="off").cells_matched == 1
    assert data(store, "workspace.checkpointed") == []
    assert "as it is now" in warnings[-1]


def test_every_cell_runs_and_changes_are_told_from_noise(store, script, work, monkeypatch):
    (work / "README").write_text("text")
    who = "-c user.name=A -c user.email=a@example.com"
    subprocess.run(f"git init -q; git add .; git {who} commit -qm First", shell=True, cwd=work)
    noisy = [
        "!git log --oneline",
        "%%bash\ngit status --short --branch",
        "import subprocess as s; log = s.getoutput('git log 2>/dev/null'); print(log)",
        "!stat README; ls -l README",
        "%time sum(range(10**6))",
        "import os, time, uuid\nstart = time.perf_counter()\nprint(time.time())",
    ]
    steady = f"""
import dataclasses, enum, pathlib, re
def f(): return os.getcwd(), "{work}/README"
@dataclasses.dataclass
class C: n: int = 1
class E(enum.Enum): A = 1
c = C(); c.me = [c, f(), {{1}}, E.A, re.compile("a"), lambda: 1, pathlib.Path.cwd()]
print(6*7)
"""
    changed = [
        "for name in 'ab': open(name, 'w').write(str(uuid.uuid4()))",
        "state = {'mode': [os.environ['MODE']]}; same = [c, 'mode']",
        "print(os.environ['MODE'], 'in 0.5s', flush=True)\n!git log --oneline",
    ]
    script(cells(*noisy, steady, *changed), "Done.", cells("print(1)"), "Done.")
    monkeypatch.setenv("MODE", "one")
    session = store.run("Go.", sandbox="off").session
    store.run("More.", resume=session)
    monkeypatch.setenv("MODE", "two")

    replay = store.replay(session, execute=True, sandbox="off")

    found = [(one.kind, one.name) for one in replay.divergences]
    assert found == [("variable", "state"), ("status", None), ("file", "a"), ("file", "b")]
    assert "-{'mode': ['one']}\n+{'mode': ['two']}" in replay.divergences[0].diff
    assert "+two in 0.5s" in replay.divergence.diff
    assert (replay.cells, replay.cells_matched) == (11, 10)
    assert [one.name for one in replay.noise if one.name] == ["log", "start"]
    assert len([one for one in replay.noise if not one.name]) == len(noisy)
