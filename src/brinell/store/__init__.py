"""The stored run: one SQLite file. Everything that a user sees is computed from it."""
