"""Proofs that an image cannot be broken: tensors in, tensors out."""
