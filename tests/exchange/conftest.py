from contextlib import ExitStack

import pytest

import refold
from support.prime import PrimeHome


@pytest.fixture
def prime(tmp_path):
    return PrimeHome(tmp_path / "prime")


@pytest.fixture
def other_home(tmp_path, warnings):
    """Opens another home, by name."""
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(
            refold.open_store(tmp_path / name, on_warning=warnings.append)
        )


@pytest.fixture
def resumed(store, script):
    """Resumes a session, and gives the role and text of each message that the model is sent."""

    def resume(session, prompt="Go on."):
        model = script("Done.")
        result = store.run(prompt, resume=session)
        assert result.answer == "Done."
        assert store.replay(result.session).divergence is None
        messages = model.requests[0].json["messages"][1:]
        calls = [call["id"] for m in messages for call in m.get("tool_calls", ())]
        assert calls == [m["tool_call_id"] for m in messages if m["role"] == "tool"]
        return [(m["role"], m["content"]) for m in messages]

    return resume
