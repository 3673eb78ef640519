"""Errors that a user can act on: each has a cause and a remedy."""

from typing import Any


class LabError(Exception):
    """Something went wrong for a known reason. Notebooks show it without a traceback."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause} {remedy}")
        self.cause = cause
        self.remedy = remedy

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.remedy), self.__dict__

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self.cause}", self.remedy]


class BadValue(LabError, ValueError):
    """An argument of the right type that cannot be used."""


class BadType(LabError, TypeError):
    """An argument of the wrong type."""


class Unavailable(LabError):
    """This machine cannot run the measurement; `auto` mode falls back to a recording."""


class ExperimentFailed(LabError):
    """An experiment raised an exception, crashed or ran out of time."""
