"""Starts `refold` by a fork, with most of its imports done, which is most of a command's time."""

import atexit
import functools
import json
import os
import runpy
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from importlib import import_module

MODULES = (
    *("asyncio", "sqlite3", "click", "msgspec", "eventsourcing.sqlite", "zstandard", "psutil"),
    *("httpx", "httpcore", "anyio._backends._asyncio", "zmq.asyncio"),
    "refold.adapters.kernel.inside.messages",
    *("refold.core.runtime.tree", "refold.core.runtime.host.host_calls"),
    *(f"refold.adapters.app.{name}" for name in ("store", "run", "ports", "experiments.launch")),
)
_ENVIRONMENT = dict(os.environ)


def can_run():
    """Not from a thread, nor with other values of what Python reads only as it starts."""
    changed = {name for name, _ in os.environ.items() ^ _ENVIRONMENT.items()}
    early = any(name.startswith(("PYTHON", "LC_", "LANG", "TZ")) for name in changed)
    return not early and threading.current_thread() is threading.main_thread()


@functools.cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=theirs, cwd="/", env=_ENVIRONMENT
        )
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


def run(arguments, stdin):
    """As `subprocess.run` would, in this process's folder and environment."""
    with ExitStack() as stack:
        order, *streams = (stack.enter_context(tempfile.TemporaryFile(dir="/tmp")) for _ in "1234")
        order.write(json.dumps([arguments, dict(os.environ), os.getcwd()]).encode())
        streams[0].write(stdin)
        for file in (order, *streams):
            file.seek(0)
        ours, theirs = map(stack.enter_context, socket.socketpair())
        socket.send_fds(_server(), [b"."], [one.fileno() for one in (*streams, order, theirs)])
        theirs.close()
        status = int(ours.recv(16))
        printed = [file.seek(0) or file.read() for file in streams[1:]]
    return subprocess.CompletedProcess(arguments, status, *printed)


def _serve():
    """Returns in each command's process."""
    for name in MODULES:
        import_module(name)
    orders = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(orders, 1, 5)[1]:
        if (child := os.fork()) == 0:
            orders.close()
            return descriptors
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os.write(descriptors[-1], b"%d" % status)
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


if __name__ == "__main__":
    *streams, order, reply = _serve()
    with open(order, "rb") as file:
        sys.argv[1:], environment, folder = json.load(file)
    for target, descriptor in enumerate(streams):
        os.dup2(descriptor, target)
    for descriptor in (*streams, reply):
        os.close(descriptor)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    runpy.run_module("refold", run_name="__main__", alter_sys=True)
