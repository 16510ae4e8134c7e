"""Does one job inside a peer's environment, checks it, and prints its result as JSON.

A peer's module has four functions:

    appending(folder)          a context that gives a function: it stores texts, a commit for each
    grow(folder, turns, text)  stores a prompt, that many calls with their results, and an answer
    opener(folder)             a function that goes from the closed store to its messages
    run_agent(folder, url, run_cell)
"""

import importlib
import json
import socket
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit


def append(peer, folder: Path, text: str, count: int, **options: bool) -> float:
    """A scratch store goes first, to finish the peer's lazy imports."""
    with peer.appending(Path(tempfile.mkdtemp(dir=folder)), **options) as add:
        add([text])
    with peer.appending(folder, **options) as add:
        began = time.perf_counter()
        add([text] * count)
        seconds = time.perf_counter() - began
    check(peer.opener(folder)(), text, count)
    return count / seconds


def grow(peer, folder: Path, text: str, turns: int) -> None:
    peer.grow(folder, turns, text)


def reopen(peer, folder: Path, text: str, turns: int, runs: int) -> list[float]:
    """The first opening only finishes the peer's lazy imports."""
    seconds, read = [], peer.opener(folder)
    for _ in range(runs + 1):
        began = time.perf_counter()
        messages = read()
        seconds.append(time.perf_counter() - began)
        check(messages, text, 2 * turns)
        del messages
    return seconds[1:]


def run_agent(peer, folder: Path, url: str) -> int | None:
    names: dict = {}

    def run_cell(code: str) -> str:
        exec(code, names)
        return "ok"

    peer.run_agent(folder, url, run_cell)
    return names.get("x")


def check(messages: list, text: str, expected: int) -> None:
    """It counts texts, as a peer may join messages that follow each other."""
    if (found := repr(messages).count(text)) != expected:
        raise SystemExit(f"it read back {found} of {expected} messages")


def confine(url: str) -> list:
    """Refuses every address but the model's, and returns the list where it notes them.

    An audit hook would see more, but would slow the peer that is being timed.
    """
    model, refused = urlsplit(url), []

    def guard(owner, name: str, address_of) -> None:
        real = getattr(owner, name)

        def guarded(*arguments, **keywords):
            if (address := address_of(*arguments, **keywords)) != (model.hostname, model.port):
                refused.append(address)
                raise OSError(f"the benchmark allows no connection to {address}")
            return real(*arguments, **keywords)

        setattr(owner, name, guarded)

    guard(socket, "getaddrinfo", lambda host, port, *_, **__: (host, port))
    guard(socket.socket, "connect", lambda _, address: address)
    guard(socket.socket, "connect_ex", lambda _, address: address)
    return refused


def main(key: str, name: str, order: str) -> None:
    arguments = json.loads(order)
    refused = confine(arguments.get("url", ""))
    job = {job.__name__: job for job in (append, grow, reopen, run_agent)}[name]
    result = job(importlib.import_module(f"with_{key}"), Path(arguments.pop("folder")), **arguments)
    if refused:
        raise SystemExit(f"it tried to reach {refused[0]}")
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
