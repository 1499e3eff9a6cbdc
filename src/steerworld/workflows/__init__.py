"""The calls that join the parts."""
