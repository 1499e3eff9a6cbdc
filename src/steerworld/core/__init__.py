"""Types, protocols and errors that every other part shares."""
