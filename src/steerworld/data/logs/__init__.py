"""Reads agent logs of many formats as episodes."""
