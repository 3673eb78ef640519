"""Holds the stand-ins for CuPy and PyTorch against the real libraries on a GPU."""
