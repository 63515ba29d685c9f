"""Attacks that read the scores in a reply, or lean on a surrogate model."""
