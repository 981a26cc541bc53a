"""A running caption, with its editing keys and recordings."""
