"""Compiles, caches and runs TensorRT engines."""
