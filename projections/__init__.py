"""Read models. Each is a pure fold over the log, so any of them can be rebuilt from it."""
