"""A simulated CUDA driver and TensorRT, under which the real scheduler and back ends run on a CPU."""
