"""The OpenVINO back end, for the CPU."""
