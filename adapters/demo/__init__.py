"""The demo: real commands on a real kernel, under a scripted model."""
