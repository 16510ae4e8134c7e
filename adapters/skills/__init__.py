"""Skills as folders, in the Agent Skills format."""
