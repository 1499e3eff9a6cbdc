"""Scores for worlds and agents."""
