"""What a run under `lablib.trace` may take. Set an attribute of `limits` to change it."""

from streamsan.trace.limits import limits

__all__ = ["limits"]
