"""Environments in processes of their own, which can hang, crash or leak without harm to the run."""
