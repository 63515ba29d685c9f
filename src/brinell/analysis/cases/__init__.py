"""Figures about a run's case library."""
