"""The maintainers' benchmarks: `python -m tools.bench NAME`."""
