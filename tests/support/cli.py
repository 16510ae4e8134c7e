"""The real `refold` command, in a process of its own."""

import json
import os
import subprocess
import sys
import time

import psutil

from support import launcher

COMMAND = [sys.executable, "-P", "-m", "refold"]


class Cli:
    def __init__(self):
        self._started = []

    def __call__(self, *arguments, status=0, stdin=b"", **keywords):
        words = [*map(str, arguments)]
        if keywords or not launcher.can_run():
            done = subprocess.run([*COMMAND, *words], input=stdin, capture_output=True, **keywords)
        else:
            done = launcher.run(words, stdin)
        done.out, done.err = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.err
        assert not done.err.startswith("Traceback")
        assert "\nTraceback" not in done.err
        return done

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).out)

    def rows(self, *arguments):
        return [json.loads(line) for line in self(*arguments, "--json").out.splitlines()]

    def refusal(self, *arguments, status, **keywords):
        """The one line with which the command is refused."""
        done = self(*arguments, status=status, **keywords)
        [line] = done.err.splitlines()
        assert done.out == ""
        return line

    def start(self, *arguments):
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [*COMMAND, *arguments], stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
        )
        self._started.append(process)
        return process

    def end_started(self):
        for process in self._started:
            process.kill()
            process.stdout.close()
            process.stderr.close()
            process.wait()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def processes_in(folder):
    """Other processes that work there. A sandbox has its own ids, so a cell can't tell us them."""
    found = psutil.process_iter(["cwd"])
    return [p for p in found if p.info["cwd"] == str(folder) and p.pid != os.getpid()]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
