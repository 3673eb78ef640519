"""Printing that no terminal's encoding can break."""

import sys


def say(text: str) -> None:
    """Print, even a path that this terminal's encoding cannot spell."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def warn(text: str) -> None:
    print(f"lablib: warning: {text}", file=sys.stderr)
