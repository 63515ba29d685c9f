"""A model and its data made ready, and the stages that measure one shard."""
