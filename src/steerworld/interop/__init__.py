"""Adapters for other people's trainers and agents: OpenEnv, MCP, Gymnasium, TRL and the play page."""
