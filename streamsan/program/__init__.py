"""Programs as data: what the checker, the GPU runner and the C++ export all read."""
