"""The episode file."""
