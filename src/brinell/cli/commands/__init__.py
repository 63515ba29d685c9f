"""A module for each command, imported only when it is used. Its `run` returns the exit status."""
