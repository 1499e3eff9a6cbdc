"""Agent logs, in the forms in which other programs write them."""
