"""PyTorch modules to ONNX graphs, in each precision, and those to a bundle."""
