"""Runs CuPy or PyTorch code without a GPU, and writes down its CUDA calls as a `Program`."""
