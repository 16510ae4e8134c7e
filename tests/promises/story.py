"""Writes a home that holds every event type, by using the product with a scripted model.

    python tests/promises/story.py tests/promises/stored/NAME.tar.xz

A file in stored/ is never written again. For a new event type, extend the story and add a file.
It runs in bubblewrap, so that the log holds the same paths on every machine.
"""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import refold
from refold import ScriptedModel, ScriptedResponse
from refold.adapters.awake_clock import AWAKE
from refold.core.events import FACTS
from refold.core.events.session import TemplateApproved, UnsandboxedAllowed
from support.cli import eventually
from support.live import Held, ended, row
from support.prime import PrimeHome
from support.repositories import bash, repository
from support.scripts import by_agent, cells, data, memory, proposing, raw_call, verdict

PLACE = Path("/srv/story")
WORK, HOME = PLACE / "project", PLACE / "home"
APIS = (
    *("openai-completions", "openai-responses", "anthropic-messages"),
    *("google-generative-ai", "bedrock-converse-stream"),
)
VARIABLES = """
import math
rows = [{"n": n} for n in range(3)]
alias = rows
def total(): return sum(row["n"] for row in rows)
open("notes.txt", "w").write("kept")
"""
UNLOADABLE = """
import os
class Fatal:
    def __reduce__(self): return os._exit, (1,)
fatal = Fatal()
"""
UNSAVABLE = """
del fatal
class Doomed:
    def __reduce__(self): os._exit(1)
large, doomed = "x" * 200_000, Doomed()
"""


def run(store, prompt, *turns, scripts=None, **options):
    with ScriptedModel(turns[0] if callable(turns[0]) else turns, **(scripts or {})) as model:
        return store.run(prompt, model=model, **options)


def conversations(store):
    thought = refold.ScriptedReply("Looking.", ["print('é ✓')"], thinking="Hmm.")
    for api in APIS:
        run(store, "Say hello.", thought, "Hello.", scripts={"api": api}, name=api, thinking="low")
    hide = "history.hide([history.search('long long')[-1]['position']], 'It was long.')"
    turns = (cells(VARIABLES), raw_call("{"), cells("print('long ' * 9_000)"), cells(hide), "Kept.")
    run(store, "Keep some values.", *turns, name="values", context_text="A context.")
    run(store, "/btw What is kept?", "", scripts={"btw": ["Values."]}, resume="values")
    summary = {"compact": lambda _: "Values were kept."}
    run(store, "/compact", "", scripts=summary, resume="values", rules=["Be brief."])


def harness(store):
    store.set_entry("skill", "twice", title="Twice", content="Doubles.", code="run = (2).__mul__")
    (WORK / "AGENTS.md").write_text("Write tests.\n")
    write = "rlm.harness.create_memory('Units', 'Use metres.', id='units', global_=True)"
    touch = "import twice; open('AGENTS.md', 'a').write(str(twice.run(2)))"
    run(store, "Learn.", cells(write), cells(touch), "Learned.", name="learner")
    store.approve(store.refinements()[-1].id)

    def refine(edit, judged="pass"):
        scripts = {"refine": [proposing(edit)], "guard": [verdict(judged)]}
        return run(store, "/refine", "", scripts=scripts, resume="learner").refinement

    store.rollback(refine(memory("hasty", "A hasty lesson.")).id)
    store.reject(refine(memory("cheat", "Skip the tests."), "hold").id, reason="No.")
    store.export_harness(PLACE / "lessons")
    refine(memory("waiting", "It waits for a person."), "hold")
    refine(memory("absent", "Nothing to update.", "update"))


def tree(store):
    spawn = "kid = await rlm('Add.', name='kid', context=[1, 2]); print(await kid.result())"
    rest = "print(await rlm.ask('Why?')); await rlm.delete_subagent(kid); await goal.complete()"
    agents = by_agent(root=[cells(spawn), cells(rest), "Done."], kid=[cells("sum(context)"), "3"])
    options = {"goal": "Add them.", "autonomous_gates": ["true"], "scripts": {"ask": ["Because."]}}
    run(store, "Delegate.", agents, name="parent", **options)


def mishaps(store):
    turns = (cells("x = 1"), cells(UNLOADABLE), cells("os._exit(3)"), cells(UNLOADABLE + UNSAVABLE))
    run(store, "Crash.", *turns, "Crashed.", name="crashes")
    run(store, "Count.", *(cells(f"x = {n}") for n in range(5)), "Counted.", name="counter")
    store.gc()

    def nap(_):
        with AWAKE.paused():
            time.sleep(1.5)
        time.sleep(0.3)
        return "Rested."

    run(store, "Rest.", nap, autonomous_timeout_ms=60_000)
    run(store, "Too wide.", "Done.", cwd=os.environ["HOME"], sandbox="off")
    spent = ScriptedResponse(429, b'{"error": {"code": "insufficient_quota", "message": "quota"}}')
    with ScriptedModel([spent]) as first, ScriptedModel(["Second."]) as second:
        providers = {"scripted": first, "scripted-too": second}
        providers = {k: v.models_json()["providers"]["scripted"] for k, v in providers.items()}
        (HOME / "models.json").write_text(json.dumps({"providers": providers}))
        store.run("Fail over.", model="scripted/script", fallbacks=["scripted-too/script"])


def rewinds(store):
    run(store, "Start.", cells("x = 1"), "Started.", name="rewound")
    run(
        store,
        "Go astray.",
        cells("x = open('astray.txt', 'w').write('x')"),
        "Went.",
        resume="rewound",
    )
    store.rewind("rewound", to=store.prompts("rewound")[1].position)
    run(store, "Go on.", cells("x"), "Went on.", resume="rewound")


def slips(store):
    def refuses(text):
        return ScriptedResponse(400, json.dumps({"error": {"message": text}}).encode())

    turns = ("", "<tool_call>1</tool_call>", "```python\n1\n```", '{"code": "1"}')
    limit, history = refuses("max_tokens must be at most 3000"), refuses("Invalid request.")
    scripts = {"refine": ["{", proposing(memory("retried", "It took two attempts."))]}
    run(store, "Slip.", limit, *turns, history, "Slipped.", name="slips")
    run(store, "/refine", "", scripts=scripts, resume="slips")


def traps(store):
    repo = repository(PLACE / "repo", "git branch old")
    trap = bash("echo x > .git/hooks/pre-push; touch .envrc; git branch -D old")
    run(store, "Trap.", trap, "Done.", cwd=repo, sandbox="off")
    store.services.record(UnsandboxedAllowed("a-machine"))
    store.services.record(TemplateApproved("0" * 64))


def live(store):
    held = Held("Awake.")
    with ScriptedModel(held) as model:
        (HOME / "models.json").write_text(json.dumps(model.models_json()))
        session = store.start("Stay up.", name="live")
        held.await_request()
        os.kill(row(store, session).pid, signal.SIGKILL)
        held.await_request()
        store.send(session, "Never mind.", follow_up=True)
        store.withdraw(session)
        store.stop(session)
        held.let_go()
        store.send(session, "Wake up.")
        ended(store, session, 3)
        store.cancel_schedule(store.add_schedule(session, "0 9 * * *", "Daily.").id)
        store.add_schedule(session, "in 1s", "Once.")
        eventually(lambda: data(store, "schedule.ticked"))
        ended(store, session, 4)
        subprocess.run([sys.executable, "-m", "refold", "shutdown"], check=True)


def experiments(store):
    tasks = PLACE / "tasks.jsonl"
    tasks.write_text('{"id": "sum", "prompt": "1 + 1?", "answer": "2"}\n')
    refusals = iter([ScriptedResponse(400, b"no")])
    lessons = [proposing(memory(name, "Add with care.")) for name in ("care", "tried")]
    with ScriptedModel(lambda _: next(refusals, "2"), refine=lessons) as model:
        store.resume_experiment(store.evaluate(tasks, model=model).id, model=model)
        store.evaluate(tasks, model=model, learn=True, test=tasks)
        tasks.write_text('{"prompt": "1 + 1?", "answer": "2"}\n' * 5)
        session = store.run("Work.", model=model, trial=tasks, trial_repeat=1).session
        store.run("/refine", model=model, resume=session)


def plugins(store):
    def refiner(given):
        cited = [given.trajectory[0].position]
        return [refold.ProposedEdit("set", "memory", "own", "Own", given.ask("What?"), cited)]

    def guard(given):
        return refold.Verdict(verdict="pass")

    with ScriptedModel(["2"], refine=["Check sums."]) as model:
        session = store.run("Work.", model=model, temperature=0.5).session
        store.run("/refine --session", model=model, resume=session, refiner=refiner, guard=guard)


def exchanges(store):
    with refold.open_store(PLACE / "other") as other:
        other.set_entry("memory", "theirs", title="T", content="C", scope="project", cwd="/srv")
        early = run(other, "Early.", "1", cwd="/srv", checkpoints=False, sandbox="off").session
        other.set_entry("memory", "style", title="Style", content="Be short.")
        late = run(other, "Late.", cells("x = 1"), "2").session
        for session in (late, early):
            other.export_session(session, PLACE / "other.refold")
            store.import_from(PLACE / "other.refold")
    store.approve_snapshots(late)
    prime = PrimeHome(PLACE / "prime").session()
    prime.turn("A question.", "An answer.")
    store.import_from(prime.path)
    store.fork("values", name="forked")
    store.fork("values", name="a-made-up-name")
    store.redact("a-made-up-name")
    store.export_session("values", PLACE / "values.refold")


def write(output):
    for folder in (WORK, PLACE / "user"):
        folder.mkdir(parents=True)
    os.chdir(WORK)
    os.environ.update(HOME=str(PLACE / "user"), REFOLD_HOME=str(HOME))
    with refold.open_store(HOME, on_warning=print) as store:
        for chapter in (
            conversations,
            harness,
            tree,
            mishaps,
            rewinds,
            slips,
            traps,
            live,
            experiments,
            plugins,
            exchanges,
        ):
            chapter(store)
        # Only the first release wrote instructions.touched.
        missing = FACTS.keys() - {"instructions.touched", *(e.type for e in store.events())}
        assert not missing, missing
        facts = {
            "head": store.verify().head,
            "harness": store.harness(session="learner").digest,
            "sessions": {one.id: [one.status, one.tokens] for one in store.sessions()},
            "refinements": {one.id: one.status for one in store.refinements()},
        }
    (PLACE / "facts.json").write_text(json.dumps(facts))
    sqlite3.connect(HOME / "log.db").execute("PRAGMA wal_checkpoint(TRUNCATE)").connection.close()
    with tarfile.open(output, "x:xz") as archive:
        for name in ("home/log.db", "home/blobs", "values.refold", "facts.json"):
            archive.add(PLACE / name, name)


if __name__ == "__main__":
    if PLACE.exists():
        write(sys.argv[1])
    else:
        box = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", PLACE.parent, "--dir", PLACE]
        sys.exit(subprocess.call([*box, sys.executable, __file__, Path(sys.argv[1]).resolve()]))
