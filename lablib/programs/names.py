"""Finds the learner's own name for each buffer, stream and event, in the calling frames."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from types import FrameType

Identity = tuple[str, int]
"""A handle's sort ("buffer", "stream" or "event") and its number."""

_ITEMS_SEARCHED = 64


class Names:
    def __init__(self, identify: Callable[[object], Identity | None]) -> None:
        self._identify = identify
        self._names: dict[Identity, str] = {}
        self._taken: Counter[str] = Counter()

    def __contains__(self, identity: Identity) -> bool:
        return identity in self._names

    def __getitem__(self, identity: Identity) -> str:
        """The name that was found, or else one such as `buffer2` that then stays."""
        if identity not in self._names:
            self._give(identity, f"{identity[0]}{identity[1]}")
        return self._names[identity]

    def search(self, frames: list[FrameType]) -> None:
        """Name every handle in sight. Earlier frames and earlier variables win."""
        for frame in frames:
            for variable, value in list(frame.f_locals.items()):
                for name, item in _flatten(variable, value, depth=2):
                    identity = self._identify(item)
                    if identity is not None and identity not in self._names:
                        self._give(identity, name)

    def _give(self, identity: Identity, name: str) -> None:
        self._taken[name] += 1
        count = self._taken[name]
        self._names[identity] = name if count == 1 else f"{name}#{count}"


def _flatten(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    if depth and isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in islice(items, _ITEMS_SEARCHED):
            yield from _flatten(f"{name}[{key!r}]", item, depth - 1)
    else:
        yield name, value
