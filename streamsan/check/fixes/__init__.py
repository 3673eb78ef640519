"""Fixes for findings: edits to the user's source, checked by running the edited source.

`fixer` is the entry. It takes candidates from `conflict_changes` or `fault_changes`, runs each,
and offers the first that `trial` accepts. The same code serves the `cuda` object, CuPy and
PyTorch, whose ways to write a call are in `dialects`.
"""
