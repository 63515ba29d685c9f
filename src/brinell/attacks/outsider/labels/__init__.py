"""Attacks that see only which class the model picks."""
