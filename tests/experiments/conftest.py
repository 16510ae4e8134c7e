import pytest

from support.quiz import conversions, write_tasks


@pytest.fixture
def tasks(tmp_path):
    """Writes a file of those tasks, or of that many conversions."""

    def write(*given):
        listed = conversions(given[0]) if isinstance(given[0], int) else given
        return write_tasks(tmp_path / "study" / "tasks.jsonl", *listed)

    return write
