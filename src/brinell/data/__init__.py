"""From what a user names to batches of images, read a shard at a time."""
