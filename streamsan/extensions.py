"""The one hook by which another package has a part of its own replaced during a trace."""

STAND_INS: dict[str, str] = {}
"""For each package that is replaced, the module whose `modules(session, stand_ins)` replaces it."""
