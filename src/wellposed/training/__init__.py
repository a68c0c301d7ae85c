"""Learning from arrays: one loop, and one objective a file."""
