"""Policies, rollouts and their trainers."""
