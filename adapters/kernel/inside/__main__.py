import sys
from pathlib import Path

from .supervisor import fork_supervised

# The session's stream is there for other processes to read.
_, _stream, _folder = sys.argv
del sys.argv[1:]
folder = Path(_folder)
fork_supervised(folder)

from .app import serve  # noqa: E402 - after the fork, so that the supervisor stays small

serve(folder)
