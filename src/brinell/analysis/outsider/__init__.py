"""Figures about a run's black-box attacks."""
