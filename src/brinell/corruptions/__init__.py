"""Natural perturbations: plain functions of (images, strength, generator), and their catalogue."""
