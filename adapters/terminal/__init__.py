"""Output for people, and JSON for scripts."""
