"""The gate, for people and for CI systems."""
