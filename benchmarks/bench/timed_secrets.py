"""Runs refold's command line, then prints the seconds that it spent on secrets.

Those are the seconds inside any function of the modules below, on the clock and in every thread.
"""

import atexit
import inspect
import runpy
import threading
import time
from functools import wraps

from refold.adapters.secrets import variables, workspace
from refold.core import secrets

spent: list[float] = []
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
runpy.run_module("refold", run_name="__main__")
