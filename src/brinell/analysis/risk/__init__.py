"""What errors cost, and the verdict."""
