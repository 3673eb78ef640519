"""Finds the learner's own name for each buffer, stream and event, in the calling frames."""

import dis
from collections import Counter
from collections.abc import Callable, Iterator
from enum import Enum
from functools import lru_cache
from itertools import islice
from numbers import Number
from types import CodeType, FrameType, ModuleType

Identity = tuple[str, int]
"""A handle's sort ("buffer", "stream" or "event") and its number."""

_ITEMS_SEARCHED = 1024
_ITEMS_IN_ALL = 200_000
"""Past this many, only plain variables are searched, so that an endless loop stays quick."""


class Names:
    def __init__(
        self, identify: Callable[[object], Identity | None], is_slice: Callable[[object], bool]
    ) -> None:
        self._identify = identify
        self._is_slice = is_slice
        self._names: dict[Identity, str] = {}
        self._taken: Counter[str] = Counter()
        self._searched = 0

    def __contains__(self, identity: Identity) -> bool:
        return identity in self._names

    def __getitem__(self, identity: Identity) -> str:
        return self._give(identity)

    def learn(self, wanted: Identity, frames: list[FrameType]) -> None:
        """Name `wanted`, and every other handle that a variable in these frames holds.

        A whole buffer's variable is preferred to a slice's, and then the earliest variable.
        """
        depth = 2 if self._searched < _ITEMS_IN_ALL else 0
        in_sight = [
            found
            for frame in frames
            for variable, value in _variables(frame)
            for found in _flatten(variable, value, depth)
        ]
        self._searched += len(in_sight)
        unnamed = [
            (identity, name, item)
            for name, item in in_sight
            if (identity := self._identify(item)) is not None and identity not in self._names
        ]
        for identity, name, _ in sorted(unnamed, key=lambda found: self._is_slice(found[2])):
            self._give(identity, name)
        self._give(wanted)

    def _give(self, identity: Identity, name: str = "") -> str:
        """Name a handle, unless it has a name, and return it. The default is such as `buffer2`."""
        if identity not in self._names:
            name = name or f"{identity[0]}{identity[1]}"
            self._taken[name] += 1
            count = self._taken[name]
            self._names[identity] = name if count == 1 else f"{name}#{count}"
        return self._names[identity]


def expressions(variables: dict[str, object]) -> Iterator[tuple[str, object]]:
    """Each variable, and then the items and attributes inside them, with its value."""
    named = [(name, value) for name, value in variables.items() if name.isidentifier()]
    yield from named
    for name, value in named:
        yield from _flatten(name, value, depth=2)


def _variables(frame: FrameType) -> list[tuple[str, object]]:
    """A frame's variables in source order. `f_locals` puts those that a closure uses last."""
    places = _first_assignments(frame.f_code)
    return sorted(frame.f_locals.items(), key=lambda item: places.get(item[0], -1))


@lru_cache(maxsize=256)
def _first_assignments(code: CodeType) -> dict[str, int]:
    places: dict[str, int] = {}
    for step in dis.get_instructions(code):
        if step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            for name in step.argval if isinstance(step.argval, tuple) else (step.argval,):
                places.setdefault(name, len(places))
    return places


def _flatten(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    """The items and attributes inside a value, and then the value, each with its expression."""
    if depth and not issubclass(type(value), ModuleType):  # isinstance would load a lazy module.
        for suffix, item in islice(_members(value), _ITEMS_SEARCHED):
            yield from _flatten(name + suffix, item, depth - 1)
    yield name, value


def _members(value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        # The text of any other key, such as a tensor, could take a download to make.
        yield from ((f"[{key!r}]", item) for key, item in value.items() if _is_literal(key))
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif not isinstance(value, type):
        attributes = getattr(value, "__dict__", {}).items()
        yield from ((f".{key}", item) for key, item in attributes if not key.startswith("_"))


def _is_literal(key: object) -> bool:
    if isinstance(key, tuple):
        return all(map(_is_literal, key))
    return isinstance(key, str | bytes | Number | Enum | None)
