"""Where and in what order the pieces of a run are done."""
