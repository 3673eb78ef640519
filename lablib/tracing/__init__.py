"""The course's side of tracing: the stand-in for `lablib.gpu`, and the limits that users set."""
