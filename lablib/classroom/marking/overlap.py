"""Which steps of a traced program are free to be under way together."""

from collections import defaultdict
from collections.abc import Callable, Sized
from itertools import product
from typing import NamedTuple

from lablib.checker.ordering import Ordering
from lablib.checker.rules import Basis
from lablib.classroom.marking.steps import sort_of
from lablib.programs.calls import HOST_WORK, Memory
from lablib.programs.flow import deliveries
from lablib.programs.model import Program
from lablib.units import counted

STEPS = {
    "upload": "upload",
    "download": "download",
    "kernel": "launch",
    "busy kernel": "busy",
    "CPU write": "host_write",
    "CPU read": "host_read",
    "CPU work": "host_work",
}


class Overlap(NamedTuple):
    """At least `times` steps of each kind must be free to overlap a step of the other kind.

    `times` is a number, or a function that gives it from the answer's arguments.
    """

    one: str
    other: str
    times: int | Callable[..., int] = 1


def all_but_one(rows: Sized, *_: object) -> int:
    """For `times`: one less than the rows of the answer's first argument."""
    return len(rows) - 1


class Schedule:
    """A program's steps, and their order by the promises and by the waits that drivers make.

    Work that has nothing to do with the data, such as a warm-up, is no step.
    """

    def __init__(self, program: Program) -> None:
        self._calls, self._seen = program.calls, Ordering(program, Basis.SEEN)
        self._sorts = [sort_of(program, call) for call in program.calls]
        self._needs: dict[int, set[int]] = defaultdict(set)
        self._useful: set[int] = set()
        for index, buffer, runs in deliveries(program):
            is_kernel = index < len(program) and self._sorts[index] == "launch"
            for *_, source in runs:
                before = {source.origin, *self._needs[source.origin]}
                self._needs[index] |= {*before, *source.copies()}
                for copy in source.copies():
                    self._needs[copy] |= before
                is_input = program.allocations[source.allocation].memory is not Memory.DEVICE
                if is_kernel and (is_input or source.origin in self._useful):
                    self._useful |= {index, source.origin, *source.copies()}
                elif source.origin in self._useful and program.memory_of(buffer) != Memory.DEVICE:
                    self._useful |= {index, *source.copies()}

    def steps(self, name: str) -> list[int]:
        found = [index for index, sort in enumerate(self._sorts) if sort == STEPS[name]]
        return [index for index in found if index in self._useful] or found

    def hint(self, wanted: Overlap, arguments: tuple[object, ...] = ()) -> str | None:
        one, other, given = wanted
        times = given(*arguments) if callable(given) else given
        for name in (one, other):
            if len(found := self.steps(name)) < times:
                is_joined = found and STEPS[name] in ("host_read", "host_write")
                note = " A line's accesses count as one until the next CUDA call." * bool(is_joined)
                return f"It takes {counted(times, name)} at least, and you have {len(found)}.{note}"
        pairs = list(product(self.steps(one), self.steps(other)))
        free = [(a, b) for a, b in pairs if a != b and self._seen.may_overlap(a, b)]
        ones, others = {a for a, _ in free}, {b for _, b in free}
        if (count := min(len(ones), len(others))) >= times:
            return None
        told = f"No {one} can overlap any {other}."
        if count:
            told = f"The {one}s can overlap only {counted(count, other)}, of the {times} needed."
        apart = [
            ((a in ones) + (b in others), abs(a - b), min(a, b), max(a, b))
            for a, b in set(pairs).difference(free)
            if a != b and min(a, b) not in self._needs[max(a, b)]
        ]
        if not apart:
            return f"{told} Which of them could work on different data?"
        *_, first, second = min(apart)
        lines = " and ".join(str(self._calls[index].site.line) for index in (first, second))
        return f"{told} Look at lines {lines}. {obstacle(self._seen, first, second)}"


def obstacle(seen: Ordering, first: int, second: int) -> str:
    """A hint at what keeps two calls from overlapping."""
    calls = seen.calls
    if calls[first].op in HOST_WORK:
        return f"The CPU is done with line {calls[first].site.line} before it queues the other."
    for index in range(first, second):
        if seen.issued[index + 1][calls[first].stream] >= first:
            return f"On line {calls[index].site.line} the CPU waits until the earlier one is over."
    return "Which shared stream, or which wait in a stream, keeps them apart?"
