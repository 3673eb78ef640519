"""Which steps of a traced program are free to be under way together."""

from collections.abc import Callable, Sized
from itertools import product
from typing import NamedTuple

from lablib.classroom.marking.lineage import Lineage
from lablib.classroom.marking.steps import sort_of
from streamsan.check.clocks import is_ordered_after
from streamsan.check.ordering import Ordering
from streamsan.check.rules import Basis
from streamsan.program.calls import HOST_WORK, Memory
from streamsan.program.listing import stream_name
from streamsan.program.model import Program
from streamsan.units import counted

STEPS = {
    "upload": "upload",
    "download": "download",
    "kernel": "launch",
    "busy kernel": "busy",
    "CPU write": "host_write",
    "pinned write": "host_write",
    "CPU read": "host_read",
    "CPU work": "host_work",
}


class KernelOn(NamedTuple):
    """The kernels that compute straight from one of the answer's arguments, counted from 0."""

    argument: int
    name: str = "kernel"

    def __str__(self) -> str:
        return self.name


class Overlap(NamedTuple):
    """At least `times` steps of each kind must be free to overlap a step of the other kind.

    `times` is a number, or a function that gives it from the answer's arguments. `by_batch` makes
    it count the rows of the first argument whose step `one` can overlap another row's `other`.
    """

    one: str | KernelOn
    other: str | KernelOn
    times: int | Callable[..., int] = 1
    by_batch: bool = False


def all_but_one(rows: Sized, *_: object) -> int:
    """For `times`: one less than the rows of the answer's first argument."""
    return len(rows) - 1


class Schedule:
    """A program's steps, and their order by the promises and by the waits that drivers make.

    Work that the result does not need, such as a warm-up, is no step. Nor is a kernel that only
    moves data.
    """

    def __init__(self, program: Program) -> None:
        self._program, self._calls = program, program.calls
        self._seen, self._lineage = Ordering(program, Basis.SEEN), Lineage(program)
        self._sorts = [sort_of(program, call) for call in program.calls]
        self._has_batches = any(self._lineage.batches.values())

    def steps(self, kind: str | KernelOn) -> list[int]:
        """The calls that are steps of this kind. If none of them is useful, all of them count."""
        calls = self._calls
        if isinstance(kind, KernelOn):
            kernels = self.steps("kernel")
            direct = [
                i for i in kernels if kind.argument in (o.argument for o in calls[i].operands)
            ]
            return direct or kernels
        found = [index for index, sort in enumerate(self._sorts) if sort == STEPS[kind]]
        if kind in ("busy kernel", "CPU work"):
            return [index for index in found if calls[index].ms]
        useful = [i for i in found if i in self._lineage.useful and not calls[i].only_moves]
        if kind == "pinned write":
            return list(filter(self._writes_pinned_memory, useful))
        return useful or found

    def batches(self, step: int) -> set[int]:
        """Where no kernel is seen to read a batch, every step counts as a batch of its own."""
        return self._lineage.batches[step] if self._has_batches else {step}

    def _writes_pinned_memory(self, step: int) -> bool:
        (buffer,) = self._calls[step].writes
        registered = (call.subject for call in self._calls if call.op == "host_register")
        is_pageable = self._program.memory_of(buffer) is Memory.PAGEABLE
        return not is_pageable or any(map(buffer.overlaps, registered))

    def hint(self, wanted: Overlap, arguments: tuple[object, ...] = ()) -> str | None:
        """A hint if too few steps can overlap. `arguments` are the answer's, for `times`."""
        one, other, given, by_batch = wanted
        times = given(*arguments) if callable(given) else given
        pairs = [(a, b) for a, b in product(self.steps(one), self.steps(other)) if a != b]
        rivals = [(a, b) for a, b in pairs if not by_batch or self.batches(a) != self.batches(b)]
        free = [pair for pair in rivals if self._seen.may_overlap(*pair)]
        ones, others = {a for a, _ in free}, {b for _, b in free}
        count = min(len(ones), len(others))
        if by_batch:
            count = len({batch for step in ones for batch in self.batches(step)})
        if count >= times:
            return None
        for kind in (one, other):
            # A line's reads count as one until the next CUDA call, so too few mean an early wait.
            least = 1 if by_batch or kind == "CPU read" else times
            if (found := len(self.steps(kind))) < least:
                meaning = " That is a write by the CPU into pinned memory, for the GPU to read."
                note = meaning if kind == "pinned write" else ""
                return f"It takes {counted(times, str(kind))} at least, and you have {found}.{note}"
        cause = self._cause(set(pairs).difference(free), ones, others)
        if not count:
            return f"No {one} can overlap any {other}. {cause}"
        needed = f"of the {times} needed"
        return f"Only {counted(count, str(one))} can overlap any {other}, {needed}. {cause}"

    def _cause(self, apart: set[tuple[int, int]], ones: set[int], others: set[int]) -> str:
        """Why a pair cannot overlap that ought to. `ones` and `others` have an overlap already."""
        candidates = []
        for a, b in apart:
            first, second = sorted((a, b))
            is_needed = first in self._lineage.needs[second]
            if self._seen.may_overlap(a, b) or (is_needed and self._sorts[second] != "host_read"):
                continue
            is_cpu_first = self._calls[first].op in HOST_WORK
            rank = is_needed, (a in ones) + (b in others), is_cpu_first, second - first
            candidates.append((rank, first, second))
        if not candidates:
            return "Which of them could work on different data?"
        _, first, second = min(candidates)
        lines = " and ".join(str(self._calls[index].site.line) for index in (first, second))
        return f"Look at lines {lines}. {obstacle(self._seen, first, second)}"


def first_wait_for(seen: Ordering, work: int) -> int:
    """The call in which the CPU learns that call `work` is over, or else the number of calls."""
    for index in range(work, len(seen.calls)):
        if is_ordered_after(seen.issued[index + 1], seen.calls[work].stream, work):
            return index
    return len(seen.calls)


def obstacle(seen: Ordering, first: int, second: int) -> str:
    """A hint at what keeps two calls from overlapping."""
    calls, stream = seen.calls, seen.calls[first].stream
    if calls[first].op in HOST_WORK:
        return f"The CPU is done with line {calls[first].site.line} before it queues the other."
    if (wait := first_wait_for(seen, first)) < second:
        return f"On line {calls[wait].site.line} the CPU waits until the earlier one is over."
    if stream == calls[second].stream:
        return f"Both are in {stream_name(seen.program, stream)}, which runs one thing at a time."
    for index in range(first, second):
        is_wait = calls[index].op == "stream_wait_event" and not seen.may_overlap(first, index)
        if is_wait and not seen.may_overlap(index, second):
            return f"The wait on line {calls[index].site.line} puts one after the other."
    return "The default stream and blocking streams wait for each other."
