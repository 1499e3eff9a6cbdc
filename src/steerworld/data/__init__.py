"""Episode files, and the logs and tool specs that they come from."""
