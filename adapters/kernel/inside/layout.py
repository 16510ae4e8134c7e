"""What the host and the kernel agree on: the files in their private folder, and one greeting."""

MODULE = __package__
CONNECTION_FILE = "kernel.json"
HOST_SOCKET = "host"
READY = "kernel.ready"
MAX_REQUEST_BYTES = 2_000_000
