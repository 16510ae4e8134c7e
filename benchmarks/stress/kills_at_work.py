"""Kills any process of a session at work, in the foreground or in the daemon. It must go on."""

import signal
import time
from contextlib import suppress

import psutil
from operation import Landing, Operation
from scratch import ScratchHome, eventually, expect, expect_no_process_left, our_processes
from work import Work

from refold.adapters.ipc import discovery

_INSIDE = ("kernel", "child's kernel", "fork server")


class Run(Operation):
    _in_daemon = False

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._work = Work(seed, children=True)
        self.model = self._work.model
        self._sent: list[str] = []
        self._targets: list[str] = []

    def begin(self, scratch: ScratchHome) -> None:
        self._scratch = scratch
        if self._in_daemon:
            scratch.run("start", *scratch.flags, "--name", "root", "Work.")
        else:
            self._host = scratch.start("-p", *scratch.flags, "--name", "root", "Work.")
        eventually(lambda: self._work.turns, "the run has not begun")

    def kill(self) -> Landing | None:
        if not self._targets:
            self._targets = [
                *(("daemon", "worker") if self._in_daemon else ("host",) * 2),
                *_INSIDE,
            ]
            self._chance.shuffle(self._targets)
        target = self._targets.pop()
        return Landing(inside=True, detail=f"of a {target}") if self._kill(target) else None

    def _kill(self, target: str) -> bool:
        # Half of the kills come during the recovery from the last.
        if self._chance.random() < 0.5:
            self._await_progress()
        time.sleep(self._chance.random() ** 2 / 2)
        victim = eventually(lambda: self._victim(target), f"there is no {target}")
        try:
            victim.send_signal(signal.SIGKILL)
        except psutil.NoSuchProcess:
            expect(target != "host", "the run had ended by itself")
            return False
        if target == "host":
            expect(self._host.wait() == -signal.SIGKILL, "the run had ended by itself")
            expect_no_process_left()
        self._work.audit(self._scratch)
        if target == "host":
            self._host = self._scratch.start("-p", "-r", "root")
        elif self._in_daemon:
            self._sent.append(self._scratch.store.send("root", "Go on.").id)
        return True

    def finish(self) -> None:
        scratch, store = self._scratch, self._scratch.store
        self._await_progress()
        self._work.ending = True
        if self._in_daemon:
            eventually(lambda: self._root().status == "done", "the session has not ended")
            scratch.run("shutdown")
        else:
            status, printed = scratch.ending_of(self._host)
            expect(status == 0, f"the run ended with {status}:\n{printed[-1000:]}")
        received = (event.data.get("message") for event in store.events(types=["message.received"]))
        ours = [message for message in received if message in self._sent]
        expect(ours == self._sent, "a message was lost, repeated or overtaken")
        self._work.audit(scratch)

    def _await_progress(self) -> None:
        turns = self._work.turns
        eventually(lambda: self._work.turns > turns + 1, "the work has not gone on")

    def _root(self):
        return next(session for session in self._scratch.store.sessions() if not session.parent)

    def _victim(self, target: str) -> psutil.Process | None:
        ours = our_processes()
        if target == "host":
            return psutil.Process(self._host.pid)
        if target == "worker":
            return ours.get(self._root().pid)
        if target == "daemon":
            if not (reached := discovery.find(self._scratch.home)):
                return None
            reached.connection.close()
            return ours.get(reached.daemon.pid)
        started = [e for e in self._scratch.events("kernel.started") if e.data["pid"] in ours]
        if target == "fork server":
            # With no sandbox a kernel outlives its server, and only a later kernel has one.
            servers = (_server_of(ours[event.data["pid"]]) for event in started)
            return next((server for server in servers if server and server.pid in ours), None)
        root, of_child = self._root().id, target == "child's kernel"
        kernels = [ours[e.data["pid"]] for e in started if e.stream.endswith(root) != of_child]
        return self._chance.choice(kernels or [None])


def _server_of(kernel: psutil.Process) -> psutil.Process | None:
    """Between the two stands the kernel's supervisor."""
    with suppress(psutil.NoSuchProcess):
        return (supervisor := kernel.parent()) and supervisor.parent()
    return None


class Daemon(Run):
    _in_daemon = True
