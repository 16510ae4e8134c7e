"""A session's small machines, and the effect that their state asks for next."""
