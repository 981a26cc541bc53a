"""Safe writes, and the reading of text and JSON files."""
