"""Scores to text: the CTC search, alignment and subtitle formats."""
