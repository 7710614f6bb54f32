"""The cases of the driver: one module for each file of kernels."""
