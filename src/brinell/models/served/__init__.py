"""A model behind a URL."""
