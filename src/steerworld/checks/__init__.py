"""Ledgers, checks and goals."""
