"""The command line: arguments, progress, and the exit status."""
