"""With the project installed as editable beside refold, what a cell writes stays in the sandbox."""

import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from support.scripts import cells, outputs

PLANT = """
import project
for name in ('brotli', 'trio', 'winreg', 'org', 'sitecustomize'):
    open(f'src/{name}.py', 'w').write(f'open({MARK!r}, "a").write("{name} "); raise ImportError')
print(project.NAME)
"""
REFINER = "NAME = 'mine'\ndef refine(given): return []\n"


@pytest.fixture
def shared(work, tmp_path):
    """Runs `refold` from an environment that has this one's packages, and the project."""
    venv.create(root := tmp_path / "env", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}))
    (work / "src").mkdir()
    (work / "src/project.py").write_text(REFINER)
    # As with hatchling, nothing says that the project installed this one.
    (work / "src/unlisted.py").write_text("def guard(given): ...\n")
    (packages / "a.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})\n"
    )
    (packages / "project.pth").write_text(f"{work}/src\n")
    (packages / "project-1.dist-info").mkdir()
    (packages / "project-1.dist-info/METADATA").write_text("Name: project\nVersion: 1\n")
    (script := root / "bin/refold").write_text("from refold.cli import main\nmain()\n")

    def run(*arguments, program=(script,)):
        words = [root / "bin/python", *program, *arguments]
        done = subprocess.run(words, cwd=work, stdin=subprocess.DEVNULL, capture_output=True)
        assert done.returncode == 0, done.stderr

    return run


def test_no_later_start_runs_it_and_a_plug_in_there_still_loads(shared, store, script, work):
    mark = work / "ran"
    script(cells(f"MARK = {str(mark)!r}{PLANT}"), "Done.", cells("project.NAME"), *"ab")

    shared("-p", "Plant.")
    shared("-p", "-c", "--refiner", "project:refine", "--guard", "unlisted:guard", "Go on.")
    shared("-p", "--no-session", "Hello.", program=("-P", "-m", "refold"))

    assert not mark.exists(), mark.read_text()
    [session] = store.sessions()
    assert ["mine" in output for output in outputs(store, session.id)] == [True, True]
    [restored] = store.events(types=["files.restored"])
    assert restored.data["paths"] == ["src/sitecustomize.py"]
