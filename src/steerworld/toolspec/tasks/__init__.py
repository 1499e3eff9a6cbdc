"""Makes tasks from a spec and its state."""
