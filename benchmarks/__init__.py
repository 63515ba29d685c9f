"""The speed and strength targets, measured beside AutoAttack. See docs/benchmarks.md."""
