"""Assignments and their marks. The folders, the gradebook and the feedback are nbgrader's."""

from importlib import import_module

from lablib.errors import LabError


def require_nbgrader() -> None:
    try:
        import_module("nbgrader")
    except ImportError as error:
        raise LabError(
            f"Assignments need nbgrader, which does not load: {error}.",
            'In the project folder, run pip install ".[grading]".',
        ) from None
