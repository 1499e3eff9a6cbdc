"""A live MCP server as an environment."""
