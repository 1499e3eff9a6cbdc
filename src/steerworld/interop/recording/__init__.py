"""The recording proxy, which logs the traffic between an agent and its MCP server."""
