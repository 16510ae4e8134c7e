import json
import tarfile
from pathlib import Path

import pytest

STORED = sorted((Path(__file__).parent / "stored").glob("*.tar.xz"))


@pytest.fixture(params=STORED, ids=lambda path: path.name.partition(".")[0])
def stored(request, home):
    """Makes the test's home one that a release wrote, and gives what that release said of it."""
    with tarfile.open(request.param) as archive:
        archive.extractall(home.parent, filter="data")
    return json.loads((home.parent / "facts.json").read_text())
