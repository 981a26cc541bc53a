"""One module for each suite. Its `run` takes the arena and returns rows."""
