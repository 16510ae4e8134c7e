"""Tasks, the state of an experiment, and its statistics."""
