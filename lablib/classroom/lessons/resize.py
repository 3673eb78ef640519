"""Lab 06."""

import numbers
from typing import Any

from lablib.classroom.demands import Demands, Flow
from lablib.classroom.exercises import Exercise
from lablib.classroom.predictions import Question
from lablib.programs.model import HOST_WAITS, Program
from lablib.recordings.result import Result
from lablib.units import GiB, MiB, format_size


def _peak(result: Result) -> tuple[int, str]:
    ratio = result["peak_size"] / result["new_size"]
    return int(ratio > 1.3), f"The peak was {format_size(result['peak_size'])}."


def _dangling(result: Result) -> tuple[int, str]:
    option = 0 if result["status"] != "cudaSuccess" else 1 + result["stranger_damaged"]
    return option, f"The write gave {result['status']}."


def _reserved(log: Result) -> tuple[int, str]:
    taken = log[0]["free_size"] - log[1]["free_size"]
    return int(taken > 8 * MiB), f"Free memory fell by {format_size(max(taken, 0))}."


peak = Question(
    "A device buffer of 128 MiB grows by 16 MiB. How much GPU memory does that take at its peak?",
    ["about the new size", "about twice the new size"],
    _peak,
    "The old and the new buffer must both exist while the bytes are copied.",
)
dangling = Question(
    "After a resize, other code allocates a buffer. Then something writes through the old "
    "pointer. What happens?",
    ["an error", "nothing that matters", "the other code's buffer is overwritten"],
    _dangling,
    "cudaMalloc hands the freed address out again, so the old pointer is valid and wrong.",
)
reserved = Question(
    "cuMemAddressReserve reserves 256 MiB. How much GPU memory does that take?",
    ["none", "all of it"],
    _reserved,
    "Addresses are only numbers. Memory is taken by cuMemCreate.",
)


def _hint_for_policy(next_capacity: Any) -> str | None:
    if not callable(next_capacity):
        return "Pass the function itself, without calling it."
    capacity = copied = 0
    for needed in [*range(2 * MiB, GiB + 1, 2 * MiB), 5 * GiB]:
        if needed <= capacity:
            continue
        asked = f"With {format_size(capacity)} held and {format_size(needed)} needed"
        copied, capacity = copied + capacity, next_capacity(capacity, needed)
        if not isinstance(capacity, numbers.Integral):
            return f"{asked}, you return {capacity!r}. cudaMalloc takes whole bytes, as an int."
        capacity = int(capacity)
        if capacity < needed:
            return f"{asked}, you return {format_size(capacity)}. The data do not fit."
        if capacity > 1.6 * needed:
            return f"{asked}, you return {format_size(capacity)}, over 1.6 times. Much lies idle."
        if copied > 4 * needed:
            return (
                f"By {format_size(needed)} you have copied {format_size(copied)}. "
                "Does your step grow with the size, and fast enough?"
            )
    return None


def _hint_for_resize(program: Program) -> str | None:
    first, _, last = (call for call in program.calls if call.op == "launch")
    (free,) = (call for call in program.calls if call.op == "free_async")
    if free.subject.allocation != first.writes[0].allocation:
        return "It is the old buffer that has to be freed."
    if any(program.allocations[buffer.allocation].size < 8 * MiB for buffer in last.reads):
        return "The last kernel must work on a buffer that has grown to 8 MiB."
    waits = (call for call in program.calls if call.op in HOST_WAITS)
    return next(
        (f"Line {c.site.line} stops the CPU. Could a stream wait instead?" for c in waits), None
    )


policy = Exercise("write a growth policy", _hint_for_policy)
in_stream_order = Exercise(
    "resize without stopping the CPU",
    Demands(
        {"launch": 3, "copy": 1, "free_async": 1, "host_work": 1},
        [Flow(("launch", 0), ("launch", reader), 4 * MiB) for reader in (1, 2)],
        [(("launch", 0), ("host_work", 0)), (("launch", 1), ("copy", 0))],
        spent_ms={"busy": 1, "host_work": 1},
        long_kernels=True,
        also=_hint_for_resize,
    ),
)
