"""What CUDA promises about a program. Needs no GPU, no CUDA package and no matplotlib."""
