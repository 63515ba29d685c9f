"""The report's part on a run's certificates."""
