"""What signrt is timed against."""
