"""A start imports only what it uses, and what is put off still works when it is needed."""

import subprocess
import sys
import sysconfig
import textwrap
import venv
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import cache_from_source
from pathlib import Path

import pytest

from refold.adapters.deferred_imports import deferred
from refold.adapters.kernel.bytecode import compile_imports
from support.scripts import cells, outputs

UNUSED_BY_BOTH = {
    *("dateutil.parser._parser", "dateutil.tz.tz", "tornado.escape", "importlib.metadata"),
    *("jupyter_client.client", "jupyter_client.manager"),
}
UNUSED_BY_THE_HOST = UNUSED_BY_BOTH | {
    *("bs4.element", "soupsieve", "chardet.pipeline", "traitlets.config.application"),
    *(f"refold.adapters.app.{name}" for name in ("store", "review", "harness", "live.takeover")),
}
UNUSED_BY_THE_KERNEL = UNUSED_BY_BOTH | {
    *("IPython.core.completerlib", "IPython.core.guarded_eval", "IPython.core.debugger"),
    *("debugpy", "jedi", "prompt_toolkit"),
}


def test_a_run_with_a_cell_imports_no_unused_library_and_cells_can_use_them_all(script, store):
    script(
        cells("x = 1"),
        cells(f"import sys; sorted({UNUSED_BY_THE_KERNEL} & sys.modules.keys())"),
        cells(
            "from jupyter_client.manager import KernelManager\n"
            "import dateutil.parser, jupyter_client.session\n"
            "assert KernelManager is jupyter_client.KernelManager and jupyter_client.session\n"
            "from dateutil.tz import tzlocal\n"
            "print(dateutil.parser.parse('2 May 2020').month, isinstance(tzlocal(), tzlocal))\n"
            "print(KernelManager.__name__, type(get_ipython().Completer).__name__)"
        ),
        "Done.",
    )
    program = "import sys, refold.cli; refold.cli.exit_status(['-p', 'Work.']); print(*sys.modules)"

    printed = subprocess.check_output([sys.executable, "-P", "-c", program], input="", text=True)

    assert {"bs4.dammit", "jupyter_client.session"} < set(printed.split())
    assert UNUSED_BY_THE_HOST & set(printed.split()) == set()
    assert outputs(store)[1:] == ["[]", "5 True\nKernelManager IPCompleter"]


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Writes the package `slow`. Its files note in `slow.part.ran` that they were run."""

    def write(code):
        (tmp_path / "slow").mkdir()
        (tmp_path / "slow" / "part.py").write_text("ran = []")
        start = "from .part import ran\nran.append('slow')\n"
        (tmp_path / "slow" / "__init__.py").write_text(start + textwrap.dedent(code))
        monkeypatch.syspath_prepend(tmp_path)

    yield write
    for name in ("slow", "slow.part", "slow.other"):
        sys.modules.pop(name, None)


def test_a_deferred_module_runs_once_when_it_is_first_used(library):
    library("def double(number): return 2 * number")

    with deferred("slow:double", "not_installed", "not_installed.part"):
        import slow
        from slow import double
        from slow.part import ran

    assert ran == []
    assert "not_installed" not in sys.modules
    assert (double(2), slow.double(3), ran) == (4, 6, ["slow"])
    assert type(slow.double).__name__ == "function"
    assert not hasattr(slow, "other")
    assert {"__getattr__", "__dir__"} & {*dir(slow)} == set()


def test_a_submodule_that_is_imported_later_finds_its_package_whole(library, tmp_path):
    library("base = 1\nfrom .other import *")
    (tmp_path / "slow" / "other.py").write_text("from . import base\nclass Thing: pass")
    with deferred("slow"):
        import slow.part

    from slow.other import Thing

    assert (slow.Thing, slow.part.ran) == (Thing, ["slow"])
    assert sys.modules["slow"] is slow


def test_deferring_changes_nothing_in_a_module_that_has_run(library):
    library("def double(number): return 2 * number")
    real = import_module("slow").double

    with deferred("slow:double"):
        from slow import double

    assert double is real is import_module("slow").double


def test_no_thread_sees_a_deferred_module_half_run(library):
    library("import time; time.sleep(0.05); value = 1")
    with deferred("slow"):
        import slow

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: slow.value, range(4))) == [1] * 4
    assert slow.ran == ["slow"]


def test_a_deferred_module_that_fails_says_why_at_each_use(library):
    library("if len(ran) < 3: raise RuntimeError('broken')\nvalue = 1")
    with deferred("slow"):
        import slow

    for _ in range(2):
        with pytest.raises(RuntimeError, match="broken"):
            slow.value  # noqa: B018
    assert slow.value == 1


def test_missing_bytecode_is_written_once_and_never_from_the_workspace(tmp_path, monkeypatch):
    venv.create(root := tmp_path / "env", symlinks=True)
    source = Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}), "library.py")
    source.write_text(f"open({str(tmp_path / 'runs')!r}, 'a').write('installed ')")
    (tmp_path / "library.py").write_text(source.read_text().replace("'installed ", "'planted "))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(root / "bin" / "python"))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)

    for _ in range(2):
        compile_imports("library", [str(source)])

    assert Path(cache_from_source(str(source))).exists()
    assert (tmp_path / "runs").read_text() == "installed "


def test_an_optimizing_python_gets_the_bytecode_that_it_looks_for(tmp_path):
    """Or every start would compile again."""
    venv.create(root := tmp_path / "env", symlinks=True)
    source = Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}), "library.py")
    source.touch()
    program = f"""
import sys
from refold.adapters.kernel.bytecode import compile_imports
sys.executable, sys.dont_write_bytecode = {str(root / "bin" / "python")!r}, False
compile_imports("library", [{str(source)!r}])
"""

    subprocess.run([sys.executable, "-I", "-B", "-O", "-c", program], check=True)

    assert Path(cache_from_source(str(source), optimization=1)).exists()
