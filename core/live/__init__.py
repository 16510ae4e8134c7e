"""What the daemon owes each session."""
