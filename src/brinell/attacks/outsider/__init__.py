"""Attacks that only query the model. Each is a function of an Oracle, some rows, and their radii."""
