"""Exercises. Marking never uses the GPU, so it is the same everywhere."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lablib.api import Observed, run
from lablib.errors import LabError
from lablib.programs.model import Program
from lablib.views.picture import Picture, show

Hinter = Callable[[Any], str | None]
"""Gives a hint for an answer that is not yet right, and None for one that is."""


@dataclass(frozen=True)
class Exercise:
    title: str
    hint_for: Hinter

    def mark(self, answer: Any) -> "Mark":
        """A wrong answer gets a hint and raises nothing, so the notebook runs on."""
        try:
            hint = self.hint_for(answer)
        except LabError as error:
            hint = str(error)
        except Exception as error:  # The learner's own function may raise anything.
            hint = f"Your answer raised {type(error).__name__}: {error}."
        return Mark(self, hint, _observe(answer))


def _observe(answer: Any) -> Observed | None:
    """What a GPU does with a program, where it can be run at all. It never affects the mark."""
    try:
        return run(answer) if isinstance(answer, Program) else None
    except LabError:
        return None


@dataclass(frozen=True, repr=False)
class Mark:
    exercise: Exercise
    hint: str | None
    observed: Observed | None

    @property
    def passed(self) -> bool:
        return self.hint is None

    @property
    def picture(self) -> Picture | None:
        return self.observed.picture if self.observed else None

    def __repr__(self) -> str:
        text = f"Solved: {self.exercise.title}." if self.passed else f"Not yet. {self.hint}"
        return f"{text}\n\n{self.observed!r}" if self.observed else text

    def _ipython_display_(self) -> None:
        show(repr(self), self.picture)


def choices(offered: list[str], right: Mapping[str, tuple[str, str]]) -> Hinter:
    """Marks a dict of situation to choice. `right` gives each situation's choice and hint."""

    def hint_for(answer: Any) -> str | None:
        if not isinstance(answer, Mapping) or set(answer) != set(right):
            return f"Answer with a dict that has these keys: {', '.join(right)}."
        for situation, (choice, hint) in right.items():
            if answer[situation] not in offered:
                return f"For {situation!r}, choose one of: {', '.join(offered)}."
            if answer[situation] != choice:
                return f"Look again at {situation!r}. {hint}"
        return None

    return hint_for


def examples(cases: list[tuple[tuple[Any, ...], Any, str]]) -> Hinter:
    """Marks a function on (arguments, right result, hint) cases."""

    def hint_for(function: Any) -> str | None:
        if not callable(function):
            return "Pass the function itself, without calling it."
        for arguments, expected, hint in cases:
            named = inspect.signature(function).bind(*arguments).arguments
            given = ", ".join(f"{name}={value!r}" for name, value in named.items())
            try:
                got = function(*arguments)
            except ArithmeticError as error:
                return f"For {given} your function raises {type(error).__name__}. {hint}"
            if got != expected:
                hint = "Does it return its answer?" if got is None else hint
                return f"For {given} your function gives {got!r}. {hint}"
        return None

    return hint_for
