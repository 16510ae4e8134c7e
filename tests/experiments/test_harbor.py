import shutil

import pytest

import refold
from refold.adapters.tasks.harbor import read_reward
from refold.adapters.tasks.task_files import read_tasks
from support.scripts import by_agent, cells, outputs

TASK = {
    "instruction.md": "<!-- a canary -->\n\nDouble /app/data/n.txt into /app/out.txt.\n",
    "task.toml": "[agent]\ntimeout_sec = 120.0\n[verifier]\nenv = { WANTED = '42' }\n",
    "environment/Dockerfile": "FROM python:3.12-slim\n# Data\nWORKDIR /app\nCOPY n.txt data/\n",
    "environment/n.txt": "21",
    "solution/solve.sh": "echo 42 > /app/out.txt",
    "tests/half": "0.5",
    "tests/test.sh": """#!/bin/bash
if [ "$(cat /app/out.txt)" = "$WANTED" ]; then cat /tests/half; else echo 0; fi \\
  > /logs/verifier/reward.txt
""",
}


def write(folder, changed=()):
    for name, text in (TASK | dict(changed)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.skipif(not shutil.which("bwrap"), reason="only bubblewrap can provide /app")
@pytest.mark.usefixtures("sandbox_works")
def test_a_harbor_task_runs_at_its_own_paths_and_gets_its_reward(store, script, tmp_path):
    folder = write(tmp_path / "set" / "double")
    code = f"""import os
open('/app/out.txt', 'w').write(str(2 * int(open('/app/data/n.txt').read())))
print(sorted(os.listdir()), [*filter(os.path.exists, ['/tests', '/logs', '{folder}/solution'])])"""
    model = script(by_agent(root=[cells(code), "Done."]))

    [attempt] = store.evaluate(folder.parent, sandbox_read=[tmp_path.parent]).attempts

    assert (attempt.task, attempt.outcome, attempt.score) == ("double", "scored", 0.5)
    assert outputs(store) == ["['data', 'out.txt'] []"]
    assert b"canary" not in model.requests[0].body
    assert "only bubblewrap" in store.evaluate(folder, sandbox="off").error


def test_each_task_that_needs_a_container_is_refused_by_name(tmp_path):
    reasons = {
        "has `RUN pip install x`": {
            "environment/Dockerfile": "FROM ubuntu\nrun pip \\\n install x"
        },
        "has `FROM node:22`": {"environment/Dockerfile": "FROM node:22"},
        "copies to /etc/n, outside /app": {"environment/Dockerfile": "COPY n.txt /etc/n"},
        "in the image a/b": {"task.toml": "[environment]\ndocker_image = 'a/b'"},
        "several steps": {"task.toml": "[[steps]]\nname = 'a'"},
        "docker-compose.yaml": {"environment/docker-compose.yaml": ""},
        "runs `apt-get install`": {"tests/test.sh": "apt-get install -y curl"},
    }
    write(tmp_path / "set" / "fine")
    for at, changed in enumerate(reasons.values()):
        write(tmp_path / "set" / f"t{at}", changed)

    with pytest.raises(refold.UsageError, match="7 of 8 tasks") as refused:
        read_tasks(tmp_path / "set", pytest.fail)

    for at, (line, reason) in enumerate(
        zip(str(refused.value).partition("here. ")[2].split("; "), reasons, strict=True)
    ):
        assert line.startswith(f"t{at}: it needs its own container")
        assert line.endswith(reason)


def test_files_saved_on_windows_give_the_same_task(tmp_path):
    texts = ("instruction.md", "task.toml", "environment/Dockerfile", "tests/test.sh")
    saved = {name: "\ufeff" + TASK[name].replace("\n", "\r\n") for name in texts}

    clean, windows = write(tmp_path / "a" / "t"), write(tmp_path / "b" / "t", saved)

    assert read_tasks(windows, pytest.fail).tasks == read_tasks(clean, pytest.fail).tasks


def test_a_reward_is_one_number_from_0_to_1(tmp_path):
    (logs := tmp_path / "verifier").mkdir()
    assert read_reward(tmp_path) is None
    (logs / "reward.json").write_text('{"reward": 1, "seconds": 9}')
    assert read_reward(tmp_path) == 1
    (logs / "reward.txt").write_text("0.25\n")
    assert read_reward(tmp_path) == 0.25
    (logs / "reward.json").write_text('{"a": 1, "b": 0}')
    assert read_reward(tmp_path) == 0.25
    (logs / "reward.txt").unlink()
    with pytest.raises(ValueError, match="not one reward"):
        read_reward(tmp_path)
