import json
import sys
from pathlib import Path

import pytest


@pytest.fixture
def stdio_server():
    path = Path(__file__).parents[1] / "support" / "mcp_server.py"
    return {"command": sys.executable, "args": ["-P", str(path)]}


@pytest.fixture
def set_servers(home):
    return lambda **named: (home / "settings.json").write_text(json.dumps({"mcpServers": named}))
