"""An MCP server with a tool that returns an image, and tools whose names differ only in their punctuation."""

from mcp.server import MCPServer
from mcp.server.mcpserver import Image

server = MCPServer("desk")


@server.tool()
def photo():
    """Take a photo."""
    return ["The desk.", Image(data=b"\x89PNG", format="png")]


def add_tool(name):
    server.add_tool(lambda: f"from {name}", name=name, description=f"The tool {name}.")


for name in ("get.it", "get/it", "get_it", "pay"):
    add_tool(name)

server.run()
