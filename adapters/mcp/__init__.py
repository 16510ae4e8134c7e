"""The MCP servers that cells reach through the host."""
