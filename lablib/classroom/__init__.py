"""What a lab is written with: questions, exercises and controls. See docs/writing-a-lab.md."""

from importlib import import_module
from typing import Any

from lablib.classroom.course import Course

_PUBLIC = {
    "classroom.predictions": "CheckerQuestion NONE_SOME_ALL Question none_some_all",
    "classroom.exercises": "Choices Exercise GradedLater choices examples",
    "classroom.traced": "TracedExercise cpu_work sample",
    "classroom.marking.overlap": "KernelOn Overlap all_but_one",
    "classroom.marking.rubric": "Rubric",
    "classroom.marking.steps": "Flow",
    "classroom.originals": "load_lesson",
    "views.explorer": "explore",
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names.split()}

__all__ = ["Course", *_HOMES]


def __getattr__(name: str) -> Any:
    """They need IPython, which is slow to load and of no use to most commands."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"lablib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
