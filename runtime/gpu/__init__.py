"""CUDA: the driver, the stream scheduler, and TensorRT's engines."""
