"""Draws calls of tools from their schemas and from the values that are known, for exploring and for making tasks."""
