import pytest

from support.scripts import cells, results


@pytest.fixture
def run(store, script):
    """Runs each cell in a turn of its own, and returns what the model was told of each.

    Afterwards `run.notices` holds what refold itself told the model.
    """

    def run_cells(*codes, **options):
        model = script(*(cells(c) if isinstance(c, str) else c for c in codes), "done")
        result = store.run("work", **options)
        assert result.answer == "done", result.error
        assert store.replay(result.session).divergence is None
        said = (m["content"] for m in model.requests[-1].json["messages"] if m["role"] == "user")
        run_cells.notices = [text for text in said if str(text).startswith("<refold>")]
        run_cells.session = result.session
        return results(model.requests[-1])

    return run_cells
