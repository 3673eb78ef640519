"""The recorded calls that are most like one that is not recorded."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple

from lablib.errors import LabError
from lablib.recordings.format import Entry, Recording
from lablib.recordings.keys import experiment_key
from lablib.recordings.request import Request
from streamsan.units import KiB, format_size

_SHOWN = 2

ORIGINALS: dict[Hashable, Callable[[str], Any]] = {}
"""For each lab in use, from an experiment's name to the identity of its unedited code, or None."""


class Near(NamedTuple):
    """`version` says how the code differs, and is empty if only the arguments do."""

    entry: Entry
    recording: Recording
    version: str

    def __str__(self) -> str:
        return f"{written(self.entry.name, self.entry.arguments)} {self.version}".rstrip()


def nearest(request: Request, recordings: list[Recording]) -> list[Near]:
    """The closest first. Of two recordings that hold a call, the earlier one answers."""
    held = {key: (e, r) for r in reversed(recordings) for key, e in r.results.items()}

    def calls_of(code: Any, version: str) -> list[Near]:
        return [
            Near(entry, recording, version)
            for key, (entry, recording) in held.items()
            if entry.name == request.name or entry.arguments.keys() == request.arguments.keys()
            if key == experiment_key(code, entry.arguments)
        ]

    found = calls_of(request.code, "")
    namesakes = [pair for pair in held.values() if pair[0].name == request.name]
    if namesakes:
        for original in list(ORIGINALS.values()):
            with suppress(LabError):  # That lab cannot be read.
                found = found or calls_of(original(request.name), "as it was before your edit")
    found = found or [Near(*pair, "in another version of its code") for pair in namesakes]

    def distance(near: Near) -> tuple[int, float]:
        return _distance(request.arguments, near.entry.arguments)

    found = sorted(found, key=distance)[:_SHOWN]
    if found and distance(found[0]) == (0, 0):
        return found[:1]
    return [near for near in found if distance(near)[0] == distance(found[0])[0]]


def _distance(asked: dict[str, Any], held: dict[str, Any]) -> tuple[int, float]:
    """How many arguments differ in kind, and by what ratio the numbers differ."""
    unlike, ratios = 0, 0.0
    for name in sorted(asked.keys() | held.keys()):
        one, other = asked.get(name), held.get(name)
        if _is_amount(one) and _is_amount(other):
            ratios += abs(math.log(1 + one) - math.log(1 + other))  # type: ignore[operator]
        else:
            unlike += one != other
    return unlike, ratios


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0


def is_size(name: str, value: Any) -> bool:
    """Whether an argument is a number of bytes, by its name or by being a whole number of KiB."""
    return type(value) is int and (name.endswith("size") or (value > 0 and not value % KiB))


def shown(name: str, value: Any) -> str:
    return format_size(value) if is_size(name, value) else repr(value)


def written(name: str, arguments: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{n}={shown(n, value)}' for n, value in arguments.items())})"
