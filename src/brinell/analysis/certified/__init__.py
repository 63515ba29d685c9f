"""Figures about a run's certificates."""
