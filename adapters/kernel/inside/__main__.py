import sys
from pathlib import Path

from .supervisor import fork_supervised

folder = Path(sys.argv.pop())
fork_supervised(folder)

from .app import serve  # noqa: E402 - after the fork, so that the supervisor stays small

serve(folder)
