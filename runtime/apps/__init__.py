"""Programs that are built on the Python API. Nothing else in the runtime imports them."""
