"""Exercises. Marking never uses the GPU, so it is the same everywhere."""

import hashlib
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sized
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lablib.api import Observed, Player, check, play, run
from lablib.classroom.marking.guard import Caller, Function, guarded, naming
from lablib.classroom.marking.overlap import Allowed, Overlap
from lablib.classroom.marking.rubric import Rubric
from lablib.classroom.marking.wanted import as_overlap, overlap_picture
from lablib.errors import BadType, LabError
from lablib.views.picture import Picture, show
from streamsan.program.model import Program

Hinter = Callable[[Any], str | None]
"""Gives a hint for an answer that is not yet right, and None for one that is."""


@dataclass(frozen=True)
class Exercise:
    title: str
    hint_for: Hinter

    def mark(self, answer: Any) -> "Mark":
        """A wrong answer gets a hint and raises nothing, so the notebook runs on."""
        mark = self.judge(answer)
        return mark if mark.program is None else replace(mark, observed=_observe(mark.program))

    def play(self, answer: Any) -> Player:
        """The player for an answer, in which its author can try to make it go wrong."""
        if not isinstance(answer, Program) and not hasattr(answer, "to_cuda"):
            raise BadType(
                "This answer is not a program, so it has no steps to play.", "Use mark(answer)."
            )
        return play(answer)

    def wanted(self) -> Picture | None:
        """A picture of the overlap that the exercise asks for, or None if it asks for none."""
        overlaps = self._wanted_overlaps()
        return overlap_picture(overlaps) if overlaps else None

    def _wanted_overlaps(self) -> list[Overlap]:
        pairs = self.hint_for.overlaps if isinstance(self.hint_for, Rubric) else ()
        return list(map(as_overlap, pairs))

    def judge(self, answer: Any) -> "Mark":
        """The mark without the real run."""
        try:
            hint = self.hint_for(answer)
        except LabError as error:
            hint = str(error)
        except Exception as error:  # The learner's own function may raise anything.
            hint = f"Your answer raised {type(error).__name__}: {error}."
        return Mark(self, hint, None, answer if isinstance(answer, Program) else None)


def _observe(program: Program) -> Observed | None:
    """What a GPU does with a program, where it can be run at all. It never affects the mark."""
    try:
        return run(program)
    except LabError:
        return None


@dataclass(frozen=True, repr=False)
class Mark:
    exercise: Exercise
    hint: str | None
    observed: Observed | None
    program: Program | None = None

    @property
    def passed(self) -> bool:
        return self.hint is None

    @property
    def picture(self) -> Picture | None:
        if self.observed:
            return self.observed.picture
        return None if self.program is None else check(self.program).picture

    @property
    def overlap(self) -> Picture | None:
        """The wanted overlap beside the answer's own, or None if the exercise asks for none."""
        overlaps = self.exercise._wanted_overlaps()
        return overlap_picture(overlaps, self._allowed()) if overlaps else None

    def _allowed(self) -> list[Allowed]:
        """What the answer allows of each wanted overlap. It is empty where that is not known."""
        rubric = self.exercise.hint_for
        if self.program is None or self.program.gaps or not isinstance(rubric, Rubric):
            return []
        return rubric.allowed(self.program)

    def __repr__(self) -> str:
        text = f"Solved: {self.exercise.title}." if self.passed else f"Not yet. {self.hint}"
        return f"{text}\n\n{self.observed!r}" if self.observed else text

    def _ipython_display_(self) -> None:
        overlap, picture = self.overlap, self.picture
        show(repr(self), overlap or picture, tone="right" if self.passed else "wrong")
        if overlap and picture:
            show("", picture)


def chosen(answer: Any, offered: Iterable[str]) -> str | None:
    """The offered word that an answer names, whatever its case, spaces and punctuation."""

    def plain(word: Any) -> str:
        return re.sub(r"[\s,_-]", "", str(word)).casefold()

    near = [word for word in offered if plain(word) == plain(answer)]
    return str(answer) if str(answer) in near else next(iter(near), None)


def dict_of(keys: list[str], hint_for_entry: Callable[[str, Any], str | None]) -> Hinter:
    """Marks a dict with these keys, one entry at a time."""

    def hint_for(answer: Any) -> str | None:
        given = answer if isinstance(answer, Mapping) else {}
        entries = {chosen(key, keys): value for key, value in given.items()}
        if len(given) != len(keys) or set(entries) != set(keys):
            return f"Answer with a dict that has these keys: {', '.join(keys)}."
        return next(filter(None, (hint_for_entry(key, entries[key]) for key in keys)), None)

    return hint_for


def choices(offered: list[str], right: Mapping[str, tuple[str, str]]) -> Hinter:
    """Marks a dict of situation to choice. `right` gives each situation's choice and hint."""
    digests = {key: (_digest(key, choice), hint) for key, (choice, hint) in right.items()}
    return Choices(list(offered), digests)


@dataclass(frozen=True)
class Choices:
    """Marks choices by the digests of the right ones, which a learner's copy may hold."""

    offered: list[str]
    right: dict[str, tuple[str, str]]

    def __call__(self, answer: Any) -> str | None:
        return dict_of(list(self.right), self._hint_for_entry)(answer)

    def _hint_for_entry(self, situation: str, given: Any) -> str | None:
        digest, hint = self.right[situation]
        if _digest(situation, chosen(given, self.offered)) == digest:
            return None
        return _unoffered(self.offered, situation, given) or f"Look again at {situation!r}. {hint}"


def _digest(situation: str, choice: str | None) -> str:
    return hashlib.sha256(f"{situation}\n{choice}".encode()).hexdigest()[:12]


def _unoffered(offered: list[str], situation: str, given: Any) -> str | None:
    if chosen(given, offered) is None:
        return f"For {situation!r}, choose one of: {', '.join(offered)}."
    return None


class GradedLater(Exercise):
    """An exercise of choices in an assignment. It knows no answers, and checks only the form."""

    def __init__(self, title: str, offered: list[str], situations: list[str]) -> None:
        super().__init__(title, dict_of(situations, partial(_unoffered, offered)))

    def judge(self, answer: Any) -> Mark:
        mark = super().judge(answer)
        return _Noted(self, "It is marked after you hand it in.", None) if mark.passed else mark


class _Noted(Mark):
    def __repr__(self) -> str:
        return f"Answer noted: {self.exercise.title}. {self.hint}"

    def _ipython_display_(self) -> None:
        show(repr(self), tone="neutral")


def tried_by(hint_for_calls: Callable[[Function, Caller], str | None]) -> Hinter:
    """Marks a function through a caller that comes back even if the function does not."""

    def hint_for(function: Any) -> str | None:
        if not callable(function):
            return "Pass the function itself, without calling it."
        with guarded(function) as call:
            return hint_for_calls(function, call)

    return hint_for


def examples(cases: list[tuple[tuple[Any, ...], Any, str]]) -> Hinter:
    """Marks a function on (arguments, right result, hint) cases. Floats may differ by rounding."""
    return Examples(list(cases))


@dataclass(frozen=True)
class Examples:
    cases: list[tuple[tuple[Any, ...], Any, str]]

    def __call__(self, function: Any) -> str | None:
        return tried_by(self._hint_for_calls)(function)

    def are_met_by(self, function: Function) -> bool:
        """Whether it gets every case right. The calls are unguarded, so they may never return."""
        return all(_agrees(function(*deepcopy(given)), right) for given, right, _ in self.cases)

    def _hint_for_calls(self, function: Function, call: Caller) -> str | None:
        for arguments, expected, hint in self.cases:
            outcome = call(arguments)
            if outcome.failure or not _agrees(outcome.value, expected):
                if outcome.failure and outcome.failure.error == "TypeError":
                    hint = f"It is called with {len(arguments)} arguments, by position."
                elif outcome.value is None and not outcome.failure:
                    hint = f"Does it return its answer? {hint}"
                elif isinstance(outcome.value, Sized) and isinstance(expected, numbers.Real):
                    hint = "It should return one number."
                return f"For {naming(function, arguments)} {outcome.told(hint)}"
        return None


def _agrees(got: Any, expected: Any) -> bool:
    try:
        if isinstance(got, numbers.Real) and isinstance(expected, numbers.Real):
            exact = isinstance(got, numbers.Integral) and isinstance(expected, numbers.Integral)
            return got == expected if exact else math.isclose(got, expected, rel_tol=1e-12)
        return bool(got == expected)
    except (OverflowError, ValueError):
        return False
