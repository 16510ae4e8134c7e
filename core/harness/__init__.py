"""The editable state, and the one door through which it changes."""
