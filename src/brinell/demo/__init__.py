"""The built-in example: generated documents, and a small network trained on them."""
