"""What `lablib bench` measures."""
