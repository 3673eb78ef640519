"""Rules that an exercise can hold a program to, by its `pinned_limit` or its `also`."""

from collections.abc import Iterator
from itertools import accumulate
from math import prod

from lablib.classroom.marking.overlap import first_wait_for
from lablib.classroom.marking.steps import sort_of
from streamsan.check.clocks import is_ordered_after
from streamsan.check.ordering import Ordering
from streamsan.check.rules import Basis
from streamsan.program.calls import WORK, Memory
from streamsan.program.model import Call, Program
from streamsan.units import format_size

_CONSTANT_BYTES = 512
"""The upload of a constant pins this much for a moment, which no limit counts."""


def calls_of_work(program: Program) -> list[int]:
    """Where the answer calls `cpu_work`. A reading of a clock takes no time, and is left out."""
    return [i for i, call in enumerate(program.calls) if call.op == "host_work" and call.ms]


def cpu_waits(program: Program) -> list[int]:
    """The calls that hold the CPU until some work of the GPU's is over."""
    seen = Ordering(program, Basis.SEEN)
    waits = {first_wait_for(seen, i) for i, call in enumerate(program.calls) if call.op in WORK}
    return sorted(waits - {len(program)})


def uploads(program: Program) -> Iterator[Call]:
    """The copies to the device, and the kernels that do no more than such a copy."""
    for call in program.calls:
        from_host = any(program.memory_of(buffer) is not Memory.DEVICE for buffer in call.reads)
        to_device = any(program.memory_of(buffer) is Memory.DEVICE for buffer in call.writes)
        if sort_of(program, call) == "upload" or (call.only_moves and from_host and to_device):
            yield call


def dropped_in_use(program: Program) -> str | None:
    """A hint if a device array is dropped before its first stream has waited for its other uses."""
    promised, calls = Ordering(program), program.calls
    homes: dict[int, int] = {}
    for index, call in enumerate(calls):
        for buffer in call.buffers:
            block = program.allocations[buffer.allocation]
            home = homes.setdefault(buffer.allocation, call.stream)
            drop = block.lease.drop if block.lease and block.memory is Memory.DEVICE else None
            if drop is None or drop.next_call > len(calls):
                continue
            at_home = [
                promised.started[later]
                for later in range(index, drop.next_call)
                if calls[later].row.queued and calls[later].stream == home
            ]
            clocks = [promised.issued[drop.next_call], *at_home]
            if not any(is_ordered_after(clock, call.stream, index) for clock in clocks):
                return (
                    f"Line {drop.site.line} drops {block.name} while line {call.site.line} may "
                    "still be using it in another stream. The pool may hand its memory out again."
                )
    return None


def too_much_pinned(program: Program, limit: int | None) -> str | None:
    """A hint if the program ever has more than `limit` bytes pinned."""
    if limit is None or (pinned := _most_pinned(program) + _most_leased(program)) <= limit:
        return None
    amount = format_size(pinned)
    if amount == format_size(limit):
        amount = f"{format_size(pinned - limit)} too much"
    hint = f"You pin {amount}, and may pin {format_size(limit)}."
    for call in program.calls:
        if call.holds:
            return f"{hint} Line {call.site.line} holds pinned memory until its copy is over."
    return hint


def _most_pinned(program: Program) -> int:
    """The most bytes that the program's own calls have pinned at once."""
    held: dict[tuple[int, int], int] = {}
    now = most = 0
    for call in program.calls:
        if call.op in ("host_alloc", "host_register"):
            held[call.subject.allocation, call.subject.lo] = len(call.subject)
            now += len(call.subject)
            most = max(most, now)
        elif call.op in ("free_host", "host_unregister"):
            now -= held.pop((call.subject.allocation, call.subject.lo), 0)
    return most


def _most_leased(program: Program) -> int:
    """The most pinned bytes that a traced program holds from a pool at once, before rounding."""
    changes, held = [0] * (len(program.allocations) + 1), _held_until(program)
    for number, block in enumerate(program.allocations):
        if block.lease and block.memory is not Memory.DEVICE and block.size > _CONSTANT_BYTES:
            size = block.layout.itemsize * prod(block.layout.shape) if block.layout else block.size
            changes[number] += size
            drop = block.lease.drop
            changes[max(drop.next_allocation, held.get(number, 0)) if drop else -1] -= size
    return max(accumulate(changes))


def _held_until(program: Program) -> dict[int, int]:
    """For each block that a library holds for a copy, the first allocation after the copy."""
    seen = Ordering(program, Basis.SEEN)
    newest = [max((b.allocation for b in call.buffers), default=0) for call in program.calls]
    held: dict[int, int] = {}
    for index, call in enumerate(program.calls):
        for buffer in call.buffers if call.holds else ():
            following = max(newest[: first_wait_for(seen, index) + 1]) + 1
            held[buffer.allocation] = max(following, held.get(buffer.allocation, 0))
    return held
