import time

import pytest

import refold


@pytest.fixture(autouse=True)
def _with_checkpoints(_isolated, monkeypatch):
    monkeypatch.delenv("REFOLD_CHECKPOINTS")


@pytest.fixture
def once_checkpointed(home):
    """A model that is slow enough for the last cell's checkpoint, as a real one is."""

    def step_for(reply):
        def step(request):
            deadline = time.monotonic() + 30
            with refold.open_store(home) as store:
                *_, cell = store.events(types=["cell.finished"])
                taken = lambda: store.events(types=["workspace.checkpointed"], after=cell.position)  # noqa: E731
                while not any(event.data["after"] == cell.id for event in taken()):
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
            return reply

        return step

    return step_for
