"""Moves the frames of clips through a back end."""
