"""The code that runs in the kernel's processes. It imports nothing of the host."""
