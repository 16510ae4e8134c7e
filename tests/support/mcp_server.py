"""A server on the official SDK: on stdio, or with an argument on HTTP, at the port it prints."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("testing")
plain = server.tool(structured_output=False)


@server.tool()
def add(a: int, b: int) -> dict[str, int]:
    """Adds two numbers."""
    return {"sum": a + b, "pid": os.getpid()}


@plain
def variable(name: str):
    return os.environ.get(name, "unset")


@plain
def header(name: str, context: Context):
    return context.request_context.request.headers[name]


@plain
def picture():
    return ["A dot.", Image(data=b"dot", format="png")]


@plain
def repeat(times: int):
    return "x" * times


@plain
def refuse():
    raise ToolError("no such order")


@plain
def die():
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(7)


@plain
async def wait():
    await anyio.sleep(600)


@plain
def linger():
    """Outlasts the end of its input, as does a process that it detaches."""
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path("pids.tmp").write_text(f"{os.getpid()} {child.pid}")
    Path("pids.tmp").rename("pids")
    time.sleep(600)


def serve_http():
    import uvicorn
    from starlette.applications import Starlette

    streaming = server.streamable_http_app(streamable_http_path="/stream")
    managers = [server.session_manager]
    whole = server.streamable_http_app(streamable_http_path="/json", json_response=True)
    managers.append(server.session_manager)
    app = Starlette(routes=[*streaming.routes, *whole.routes, *server.sse_app().routes])
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)

    async def run():
        async with managers[0].run(), managers[1].run():
            await uvicorn.Server(uvicorn.Config(app, log_level="critical")).serve([listener])

    anyio.run(run)


if __name__ == "__main__":
    serve_http() if sys.argv[1:] else server.run()
