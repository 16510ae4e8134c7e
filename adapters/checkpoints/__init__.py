"""Checkpoints of a workspace: which files count, and how they are stored and put back."""
