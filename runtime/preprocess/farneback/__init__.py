"""Farneback's optical flow at the model's settings, compiled with Numba. It gives OpenCV's numbers, sooner.

It is quicker because it expands each picture once, sums in FP32, and works on sixteen pixels at a time.
"""
