"""Holds the checker, and its stand-ins for CuPy and PyTorch, against what a GPU does."""
