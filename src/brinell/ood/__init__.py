"""Scores that tell known inputs from unknown ones."""
