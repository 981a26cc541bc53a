"""Winograd's method for 3x3 convolutions, written as ONNX matrix products, for FP32 on files on the CPU."""
