"""Actors that learn about JSON tools with no model and no task."""
