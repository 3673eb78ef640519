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


class Allowed(NamedTuple):
    """How often a program allows an overlap, and one pair of its calls as an example.

    If the count falls short of `times`, the pair is one that is kept apart, where there is one.
    It has None for a step that the program lacks. `may_wait` tells that it is kept apart only if
    a copy makes the CPU wait.
    """

    count_allowed: int
    times: int
    pair: tuple[int | None, int | None]
    is_together: bool
    program: Program
    may_wait: bool = False

    @property
    def is_enough(self) -> bool:
        return self.count_allowed >= self.times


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

    def allowed(self, wanted: Overlap, arguments: tuple[object, ...] = ()) -> Allowed:
        """How much of an overlap the program allows. `arguments` are the answer's, for `times`."""
        one, other, given, by_batch = wanted
        times = given(*arguments) if callable(given) else given
        steps = self.steps(one), self.steps(other)
        pairs = [(a, b) for a, b in product(*steps) if a != b]
        rivals = [(a, b) for a, b in pairs if not by_batch or self.batches(a) != self.batches(b)]
        free = [pair for pair in rivals if self._seen.may_overlap(*pair)]
        ones, others = {a for a, _ in free}, {b for _, b in free}
        count = min(len(ones), len(others))
        if by_batch:
            count = len({batch for step in ones for batch in self.batches(step)})
        if count < times and (apart := self._kept_apart(pairs, ones, others)):
            return Allowed(count, times, apart, False, self._program)
        if examples := free or pairs:
            is_together = self._seen.may_overlap(*examples[0])
            return Allowed(count, times, examples[0], is_together, self._program)
        lone = (steps[0][0], None) if steps[0] else (None, next(iter(steps[1]), None))
        return Allowed(count, times, lone, False, self._program)

    def hint(self, wanted: Overlap, arguments: tuple[object, ...] = ()) -> str | None:
        """A hint if too few steps can overlap."""
        allowed = self.allowed(wanted, arguments)
        if allowed.is_enough:
            return None
        one, other, count, times = wanted.one, wanted.other, allowed.count_allowed, allowed.times
        for kind in (one, other):
            # A line's reads count as one until the next CUDA call, so too few mean an early wait.
            least = 1 if wanted.by_batch or kind == "CPU read" else times
            if (found := len(self.steps(kind))) < least:
                needed = counted(least, str(kind))
                if kind == "CPU work":
                    needed = f"{counted(least, 'call')} of `work`"
                meaning = " In a pinned write, the CPU puts data into pinned memory for the GPU."
                note = meaning if kind == "pinned write" else ""
                return f"The overlap needs at least {needed}, and you have {found}.{note}"
        shortfall = f"No {one} can overlap any {other}."
        if count:
            shortfall = (
                f"Only {counted(count, str(one))} can overlap any {other}, but {times} should."
            )
        a, b = allowed.pair
        if a is None or b is None or allowed.is_together or self._must_follow(*sorted((a, b))):
            return f"{shortfall} Two steps can overlap only if they work on different data."
        (first, earlier), (second, later) = sorted([(a, one), (b, other)])
        return (
            f"{shortfall}\nThe {later} on line {self._calls[second].site.line} starts only after "
            f"the {earlier} on line {self._calls[first].site.line} has finished.\n"
            f"{obstacle(self._seen, first, second)}"
        )

    def _must_follow(self, first: int, second: int) -> bool:
        """Whether the second call needs the first one's data. The CPU could read in parts."""
        return first in self._lineage.needs[second] and self._sorts[second] != "host_read"

    def _kept_apart(
        self, pairs: list[tuple[int, int]], ones: set[int], others: set[int]
    ) -> tuple[int, int] | None:
        """A pair that ought to overlap and cannot. `ones` and `others` have an overlap already."""
        candidates = []
        for a, b in pairs:
            first, second = sorted((a, b))
            if self._seen.may_overlap(a, b) or self._must_follow(first, second):
                continue
            is_needed = first in self._lineage.needs[second]
            is_cpu_first = self._calls[first].op in HOST_WORK
            rank = is_needed, (a in ones) + (b in others), is_cpu_first, second - first
            candidates.append((rank, first, (a, b)))
        return min(candidates)[-1] if candidates else None


def first_wait_for(seen: Ordering, work: int) -> int:
    """The call in which the CPU learns that call `work` is over, or else the number of calls."""
    for index in range(work, len(seen.calls)):
        if is_ordered_after(seen.issued[index + 1], seen.calls[work].stream, work):
            return index
    return len(seen.calls)


def obstacle(seen: Ordering, first: int, second: int) -> str:
    """A hint at what keeps two calls from overlapping."""
    calls, stream = seen.calls, seen.calls[first].stream
    earlier, later = calls[first].site.line, calls[second].site.line
    if calls[first].op in HOST_WORK:
        return f"The CPU finishes line {earlier} before it gives the GPU the work of line {later}."
    if (wait := first_wait_for(seen, first)) < second:
        line = calls[wait].site.line
        work = "" if line == earlier else f" the work of line {earlier}"
        return f"On line {line} the CPU waits until the GPU has finished{work}."
    if stream == calls[second].stream:
        name = stream_name(seen.program, stream)
        return f"Both are in the same stream ({name}), which runs one thing at a time."
    for index in range(first, second):
        is_wait = calls[index].op == "stream_wait_event" and not seen.may_overlap(first, index)
        if is_wait and not seen.may_overlap(index, second):
            line = calls[index].site.line
            return f"The wait on line {line} makes one stream wait for the other one."
    return (
        "Work in the default stream does not overlap work in a blocking stream. "
        "A stream is blocking unless you create it with non_blocking=True."
    )
