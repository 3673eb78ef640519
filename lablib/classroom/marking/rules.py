"""Rules that an exercise's `also` can hold a program to."""

from collections.abc import Iterator

from lablib.classroom.marking.steps import sort_of
from streamsan.check.ordering import Ordering
from streamsan.check.rules import Basis
from streamsan.program.calls import WORK, Memory
from streamsan.program.model import Call, Program


def calls_of_work(program: Program) -> list[int]:
    """Where the answer calls `cpu_work`. A reading of a clock takes no time, and is left out."""
    return [i for i, call in enumerate(program.calls) if call.op == "host_work" and call.ms]


def cpu_waits(program: Program) -> Iterator[int]:
    """The calls that hold the CPU until some work of the GPU's is over."""
    known = Ordering(program, Basis.SEEN).issued
    pending: list[tuple[int, int]] = []
    for index, call in enumerate(program.calls):
        if call.op in WORK:
            pending.append((call.stream, index))
        left = [(stream, work) for stream, work in pending if known[index + 1][stream] < work]
        if left != pending:
            yield index
        pending = left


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
            if all(clock[call.stream] < index for clock in clocks):
                return (
                    f"Line {drop.site.line} drops {block.name} while line {call.site.line} may "
                    "still be using it in another stream. The pool may hand its memory out again."
                )
    return None
