"""Whether a run keeps its limits, and is no worse than its baseline."""
