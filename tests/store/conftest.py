import os

import pytest

from support.postgres import running_server


@pytest.fixture(autouse=True)
def _no_libpq_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def postgres():
    with running_server() as server:
        yield server
