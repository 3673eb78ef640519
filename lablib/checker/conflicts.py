"""Finds pairs of touches that conflict and are not ordered.

A lifetime is one more thing to conflict over: each use shares it, and allocating, freeing and
unregistering need it alone. So one scan finds races and lifetime faults alike.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from lablib.checker.cells import WHOLE, Cells, Grid
from lablib.checker.ordering import NEVER, Ordering
from lablib.checker.survey import Touch, Verdict

Resource = tuple[str, int]
"""The "bytes" or the "life" of an allocation, or the "pin" made by a call."""


class Conflict(NamedTuple):
    verdict: Verdict
    first: Touch
    second: Touch


class _History:
    """The latest touch of each cell by one stream. If that one is over, so are the earlier."""

    __slots__ = ("latest", "newest_call")

    def __init__(self) -> None:
        self.newest_call = NEVER
        self.latest: dict[int, int] = {}


def conflicts(
    ordering: Ordering,
    only: Callable[[Touch], bool] | None = None,
    among: Sequence[Touch] | None = None,
) -> Iterator[Conflict]:
    """For each touch, the latest unordered touch in each stream that it conflicts with.

    `only` limits the earlier touches that are considered, and `among` all of them.
    """
    touches = ordering.survey.touches if among is None else among
    mortal = {t.buffer.allocation for t in touches if t.verb in ("allocates", "frees")}
    grid = Grid(touch.buffer for touch in touches)
    # Keyed by resource and whether the touch needed it alone, then by stream.
    histories: dict[tuple[Resource, bool], dict[int, _History]] = defaultdict(dict)
    for number, touch in enumerate(touches):
        before, stream = ordering.before(touch), ordering.stream_of(touch)
        for resource, cells, alone in _claims(touch, mortal, grid):
            verdict = Verdict.RACE if resource[0] == "bytes" else Verdict.LIFETIME
            for rivals_alone in (True, False) if alone else (True,):
                for other, history in histories[resource, rivals_alone].items():
                    if history.newest_call > before[other]:
                        latest = max(map(history.latest.get, cells.probes, repeat(NEVER)))
                        if latest != NEVER and touches[latest].call > before[other]:
                            yield Conflict(verdict, touches[latest], touch)
            if stream is not None and (only is None or only(touch)):
                by_stream = histories[resource, alone]
                history = by_stream.get(stream) or by_stream.setdefault(stream, _History())
                history.newest_call = touch.call
                history.latest.update(zip(cells.marks, repeat(number)))


def _claims(touch: Touch, mortal: set[int], grid: Grid) -> list[tuple[Resource, Cells, bool]]:
    """What a touch needs, as (resource, which part of it, alone)."""
    buffer = touch.buffer
    claims = [(("pin", pin), WHOLE, touch.verb == "unregisters") for pin in touch.pins]
    if touch.verb in ("reads", "writes"):
        claims.append((("bytes", buffer.allocation), grid.cells(buffer), touch.verb == "writes"))
    if buffer.allocation in mortal and touch.verb != "unregisters":
        claims.append((("life", buffer.allocation), WHOLE, touch.verb in ("allocates", "frees")))
    return claims
