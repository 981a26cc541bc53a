"""MiCT-RANet, the model that reads fingerspelling."""
