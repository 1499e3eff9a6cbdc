"""Real environments and their scripted actors."""
