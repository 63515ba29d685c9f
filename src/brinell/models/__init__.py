"""From what a user names to a Model: load a Network, then prepare it."""
