"""The figures of bad photos."""
