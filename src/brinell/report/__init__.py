"""What a user reads. Everything here is made from a stored run."""
