"""Attacks: plain functions over a Search. Tensors in, tensors out."""
