"""Script, run in vLLM's environment: an MCP server on loopback whose `python` tool runs nothing."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("python", instructions="Pretends to run code.")


@server.tool()
def python(code: str) -> str:
    """Pretend to run code."""
    return "2"


server.run("sse", host="127.0.0.1", port=int(sys.argv[1]))
