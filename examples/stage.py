"""What the examples share: a scratch home and workspace, and the choice of model."""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import refold


@contextmanager
def stage(*script, **scripts):
    """Gives a store, a workspace and a model: PROVIDER/ID from the command line, or a script."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        refold.ScriptedModel(*script, **scripts) as played,
    ):
        model = sys.argv[1] if sys.argv[1:] else played
        if model is played:
            print("The model is scripted. To use a real one, give its PROVIDER/ID.")
        (work := Path(scratch, "work")).mkdir()
        with refold.open_store(Path(scratch, "home") if model is played else None) as store:
            yield store, work, model


def last_message(request):
    return request.json["messages"][-1]["content"].strip()
