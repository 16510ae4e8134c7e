"""Where an agent's code runs: its sandbox, its environment, and its own packages."""
