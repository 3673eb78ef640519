"""A stream sanitizer for CuPy and PyTorch that needs no GPU."""
