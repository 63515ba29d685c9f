"""Figures about a run's served model."""
