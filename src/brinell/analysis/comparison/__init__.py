"""What changed between runs on the same images."""
