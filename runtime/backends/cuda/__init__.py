"""The CUDA driver, and the scheduler that TensorRT and PyTorch share."""
