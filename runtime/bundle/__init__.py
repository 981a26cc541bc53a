"""Bundles: their manifest, their known answers and the cache that holds them."""
