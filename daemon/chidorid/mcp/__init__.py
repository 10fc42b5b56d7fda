"""The daemon as a client of MCP (Model Context Protocol) servers, whose tools agents may call."""
