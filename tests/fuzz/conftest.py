import shutil
import socket

import pytest

import refold


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """A spoilt address must not be looked up."""
    look_up = socket.getaddrinfo

    def guarded(host, *arguments, **keywords):
        assert host in ("127.0.0.1", b"127.0.0.1")
        return look_up(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture
def fresh(tmp_path):
    """Opens an empty home for one example, in place of the last one's."""

    def opened():
        shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
        return refold.open_store(tmp_path / "fresh", on_warning=lambda _: None)

    return opened
