"""The types that every other part is written in."""
