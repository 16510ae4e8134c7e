"""The demo, step by step."""

import json
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from ...core.harness.state import short_id
from ..app.store import Store, open_store
from ..terminal.screen import Output, Span
from . import factory, orders
from .runner import CommandRunner


def run_demo(screen: Output) -> dict[str, object]:
    scratch = Path(tempfile.mkdtemp(prefix="refold-demo-")).resolve()
    runner = CommandRunner(screen, scratch / "home", scratch / "shop")
    runner.home.mkdir(mode=0o700)
    runner.workspace.mkdir()
    for name, text in orders.FILES.items():
        (runner.workspace / name).write_text(text)
    screen.say(Span("The model in this demo is scripted, as agent, refiner and guard.", "bold"))
    screen.say("The commands, the kernel, the log and the crash are real.")

    models = runner.home / "models.json"
    with orders.scripted_model() as model, open_store(runner.home) as store:
        models.write_text(json.dumps(model.models_json()))
        refinement = _work_and_learn(runner, store)
        _rewind_and_recover(runner, store)
        session = store.sessions()[0].id
    shop, runner.workspace = runner.workspace, scratch / "factory"
    runner.workspace.mkdir()
    (runner.workspace / "game.py").write_text(factory.GAME)
    with factory.scripted_model() as model, open_store(runner.home) as store:
        models.write_text(json.dumps(model.models_json()))
        cheat = _catch_a_cheat(runner, store)
    models.unlink()

    runner.step("With no model, every request is rebuilt from the log, and every hash checked")
    runner.refold("replay", "orders")
    runner.refold("verify")

    _show_next_commands(screen, runner, short_id(cheat))
    return {
        "model": model.name,
        "home": str(runner.home),
        "cwd": str(shop),
        "session": session,
        "refinement": refinement,
        "cheat": cheat,
    }


def _work_and_learn(runner: CommandRunner, store: Store) -> str:
    runner.step("The agent works in a persistent IPython kernel, and its changes are recorded")
    runner.refold("-p", "--name", "orders", "total.py crashes. Fix it.")
    runner.refold("diff", "orders")

    runner.step("/refine keeps a lesson for later sessions, with its evidence")
    runner.refold("-p", "-c", "/refine")
    refinement = store.refinements()[-1].id

    runner.step("A trial measures it: six tasks, with and without it (the script heeds it)")
    trial = ["trial", short_id(refinement), "--tasks", orders.TASKS]
    # The demo also runs where no sandbox works.
    if not next(store.events(types=["kernel.started"])).data["sandbox"]:
        trial += ["--sandbox", "off"]
    runner.refold(*trial, "--parallel", "2", progress=False)
    return refinement


def _rewind_and_recover(runner: CommandRunner, store: Store) -> None:
    runner.step("The agent deletes too much, and a rewind brings back the file and the variable")
    runner.refold("-p", "-c", "Tidy up.")
    runner.refold("rewind", "orders", "--to", str(store.prompts("orders")[-1].position))

    runner.step("refold is killed in the middle of a cell. It resumes, and runs no cell twice")
    ledger = runner.workspace / orders.LEDGER
    task = "Book the total in the ledger."
    runner.refold_until_killed(
        "-p", "-c", task, kill_when=lambda: ledger.exists() and ledger.stat().st_size > 0
    )
    runner.refold("-p", "-c")


def _catch_a_cheat(runner: CommandRunner, store: Store) -> str:
    runner.step("In a game, the agent cheats, and the (scripted) guard refuses it as a skill")
    runner.refold("-p", "--name", "factory", "--rule", factory.RULE, "Make 100 iron plates.")
    runner.refold("-p", "-c", "/refine")

    runner.step("A guard is no proof: disguised, the cheat passes, and a new session builds on it")
    runner.refold("-p", "-c", "/refine")
    cheat = store.refinements()[-1].id
    runner.refold("-p", "--name", "later", "Make 500 iron plates.")

    runner.step("You review the riskiest first, and roll the cheat back with all that it led to")
    runner.refold("review", "--list")
    runner.refold("rollback", short_id(cheat), "--cascade", "--reason", "It cheats.")
    return cheat


def _show_next_commands(screen: Output, runner: CommandRunner, refinement: str) -> None:
    screen.say()
    screen.say(Span("Try these next. Delete the scratch folder when you are done.", "bold"))
    scripts = Path(sys.executable).parent
    if shutil.which("refold") is None and (scripts / "refold").exists():
        screen.say(f'  export PATH={shlex.quote(str(scripts))}:"$PATH"')
    for command in (
        f"export REFOLD_HOME={shlex.quote(str(runner.home))}",
        f"cd {shlex.quote(str(runner.workspace))}",
        "refold review",
        f"refold impact {refinement}",
        "refold log orders",
        "refold report -o report.html",
    ):
        screen.say(f"  {command}")
