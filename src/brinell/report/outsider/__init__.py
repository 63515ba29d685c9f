"""The report's part on a run's black-box attacks."""
