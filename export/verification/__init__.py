"""Compares a back end with the source framework."""
