"""A real IPython kernel in a process of its own. `inside` is the code that runs in it."""
