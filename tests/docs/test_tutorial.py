"""The tutorial and the guides print what they show, when their commands are typed into bash."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from docs.manual import ROOT, blocks, page

# What differs from run to run: a refinement's id, a session's id, and an event's position.
VARYING = re.compile(r"r-[0-9a-f]{8}|\b[0-9a-f]{8}\b|(?<=#)\d+")
TYPED = re.compile(r"r-[0-9a-f]{8}|(?:(?<=show )|(?<=--at )|(?<=--to ))\d+")


def steps(name):
    """Each command of the page's console blocks, with the output that is shown for it."""
    for block in blocks(page(name), "console"):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = step.partition("\n")
            yield command, shown


class Reader:
    """Types into one shell, and puts the ids that it saw in place of the page's."""

    def __init__(self, shell, output):
        self.shell, self.output, self.ids = shell, output, {}

    def follow(self, name):
        return [(command, self.type(command, shown)) for command, shown in steps(name)]

    def type(self, command, shown):
        typed = TYPED.sub(lambda found: self.ids[found[0]], command)
        self.output.unlink(missing_ok=True)
        print(f"{{ {typed}\n}} </dev/null >{self.output} 2>&1; echo $?", file=self.shell.stdin)
        status = int(self.shell.stdout.readline())

        names = VARYING.findall(shown)
        pattern = r"([\w-]+)".join(map(_literal, VARYING.split(shown)))
        deadline = time.monotonic() + (60 if command.endswith("&") else 0)
        while shown and not (found := re.fullmatch(pattern, self._printed(), re.DOTALL)):
            assert time.monotonic() < deadline, f"$ {typed}\n{self._printed()}"
            time.sleep(0.05)
        for name, seen in zip(names, found.groups() if shown else (), strict=True):
            assert self.ids.setdefault(name, seen) == seen, f"$ {typed}\n{self._printed()}"
        return status

    def _printed(self):
        # The shell reports a killed job at a moment of its own.
        text = self.output.read_text() if self.output.exists() else ""
        return re.sub(r"(?m)^bash: line \d+: +\d+ Killed.*\n", "", text)


def _literal(text):
    """`...` stands for any text, and on a line of its own for any lines or none."""
    return re.escape(text).replace("\\.\\.\\.\\\n", r"(?:.*?\n)??").replace(r"\.\.\.", ".*?")


@pytest.fixture
def reader(tmp_path, work, monkeypatch):
    """In a stand-in for the clone, whose environment is the one that runs the tests."""
    shutil.copytree(ROOT / "examples", work / "examples")
    (work / ".venv/bin").mkdir(parents=True)
    (work / ".venv/bin/activate").write_text(f'PATH="{Path(sys.executable).parent}:$PATH"\n')
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("REFOLD_CHECKPOINTS")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash"], text=True, bufsize=1, start_new_session=True, **pipes) as shell:
        try:
            yield Reader(shell, tmp_path / "output")
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.timeout(300)
def test_the_tutorial_and_the_guides_that_continue_it(reader):
    tutorial = reader.follow("tutorial")
    review = reader.follow("guides/review")
    recovery = reader.follow("guides/recovery")

    assert any("kill -9" in command for command, _ in tutorial)
    assert {status for _, status in tutorial + review} == {0}
    assert [status for _, status in recovery if status] == [3]


def test_the_research_guide_sets_up_its_study(reader):
    set_up = blocks(page("guides/research"), "sh")[0]
    reader.type("source .venv/bin/activate", "")

    assert reader.type(set_up, "") == 0
    assert reader.type("refold harness list", "...bulk...crate...tone...") == 0
    assert reader.type("python -m json.tool --json-lines tasks.jsonl | grep -c answer", "7\n") == 0


def test_an_output_that_differs_from_the_page_is_noticed(reader):
    with pytest.raises(AssertionError):
        reader.type("echo one; echo two", "one\n...\nthree\n")
