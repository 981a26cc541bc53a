"""Each family in its source framework, and rearranged for deployment."""
