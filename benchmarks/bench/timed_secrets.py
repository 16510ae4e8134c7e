"""Runs refold's command line, then prints the seconds that it spent on secrets.

Those are the seconds inside any function of `Secrets` or of what finds secrets in the environment
and the workspace, on the clock and in every thread, and those of importing them.
"""

import atexit
import inspect
import threading
import time
from functools import wraps
from importlib import import_module

from refold import cli

# What they import that a run needs anyway.
for module in ("core.events.model", "adapters.config.workspace", "adapters.files"):
    import_module(f"refold.{module}")
began = time.perf_counter()
secrets, variables, workspace = (
    import_module(f"refold.{module}")
    for module in ("core.secrets", "adapters.secrets.variables", "adapters.secrets.workspace")
)
spent = [time.perf_counter() - began]
thread = threading.local()


def timed(function):
    @wraps(function)
    def call(*arguments, **options):
        if getattr(thread, "inside", False):
            return function(*arguments, **options)
        thread.inside, began = True, time.perf_counter()
        try:
            result = function(*arguments, **options)
            return iter([*result]) if inspect.isgenerator(result) else result
        finally:
            thread.inside = False
            spent.append(time.perf_counter() - began)

    return call


for owner in (secrets, secrets.Secrets, variables, workspace.SecretFiles):
    for name, value in [*vars(owner).items()]:
        if inspect.isfunction(value) and "secret" in value.__module__:
            setattr(owner, name, timed(value))
atexit.register(lambda: print(sum(spent)))
cli.main()
