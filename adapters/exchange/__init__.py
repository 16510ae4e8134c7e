"""Moves sessions between homes: archives, and Prime Agent's files."""
