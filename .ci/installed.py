"""Checks an installed refold from outside the checkout: its files, its main job and its demo."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import refold

checkout, installed = Path(sys.argv[1]), Path(refold.__file__).parent
assert not installed.is_relative_to(checkout), f"{installed} is the checkout, not an install"


def sources(root):
    patterns = ("*.py", "py.typed", "core/**/*", "adapters/**/*", "projections/**/*")
    files = (file for pattern in patterns for file in root.glob(pattern) if file.is_file())
    return {file.relative_to(root) for file in files if file.suffix != ".pyc"}


assert sources(installed) == sources(checkout), sources(installed) ^ sources(checkout)


def run(*arguments):
    command = [Path(sys.executable).with_name("refold"), *arguments]
    environment = {**os.environ, "REFOLD_HOME": str(home)}
    done = subprocess.run(
        command, cwd=work, env=environment, input="", capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


home, work = Path(tempfile.mkdtemp()), Path(tempfile.mkdtemp())
(work / "numbers.txt").write_text("19\n23\n")
replies = [
    refold.ScriptedReply(cells=["sum(map(int, open('numbers.txt')))"]),
    lambda request: request.json["messages"][-1]["content"],
]
with refold.ScriptedModel(replies) as model:
    (home / "models.json").write_text(json.dumps(model.models_json()))
    assert run("-p", "--name", "sum", "Add up numbers.txt.") == "42\n"
assert json.loads(run("replay", "sum", "--json"))["matched"] == 2
assert "scripted" in run("demo")
print(f"The install on Python {sys.version.split()[0]} ran a task and the demo (scripted model).")
