"""Tests that an environment keeps the protocol, and says what to fix."""
