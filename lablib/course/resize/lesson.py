"""Lab 06's questions, and the marking of its exercises."""

import numbers
import sys

import numpy as np

from lablib.classroom.exercises import Exercise, tried_by
from lablib.classroom.marking.guard import Caller, Function, naming
from lablib.classroom.marking.overlap import KernelOn, Overlap
from lablib.classroom.marking.rules import calls_of_work, cpu_waits, dropped_in_use
from lablib.classroom.originals import as_written
from lablib.classroom.predictions import Question
from lablib.classroom.traced import TracedExercise, cpu_work, sample
from lablib.recordings.result import Result
from streamsan.program.calls import Memory
from streamsan.program.model import Program
from streamsan.units import GiB, MiB, format_size


def _peak(result: Result) -> tuple[int, str]:
    taken = max(result["peak_size"], 0)
    return int(taken > 1.3 * result["new_size"]), f"The peak was {format_size(taken)}."


def _dangling(result: Result) -> tuple[int, str]:
    option = 0 if result["status"] != "cudaSuccess" else 1 + result["stranger_damaged"]
    return option, f"The write gave {result['status']}."


def _reserved(log: Result) -> tuple[int, str]:
    taken = max(log[0]["free_size"] - log[1]["free_size"], 0)
    return int(taken > 128 * MiB), f"Free memory fell by {format_size(taken)}."


_ROOM_FOR_BOTH = (
    "The array did not grow where it was. Its bytes were copied into a new buffer, and the old and "
    "the new buffer must both exist during that copy. So an array that fills more than half of "
    "the GPU's memory cannot grow this way. You get an out-of-memory error. (On Windows, CUDA may "
    "put the buffer in the CPU's memory instead, which makes kernels slow.)"
)
peak = Question(
    "A device buffer of 128 MiB grows by 16 MiB. How much GPU memory does that take at its peak?",
    ["about the new size", "about twice the new size"],
    _peak,
    {
        "about twice the new size": _ROOM_FOR_BOTH,
        "about the new size": "The count of free memory missed a part of what was held. Another "
        "process may have freed some meanwhile, or a buffer may lie in host RAM.\n\n"
        f"{_ROOM_FOR_BOTH}",
    },
    name="resize.peak",
    experiment=as_written("06", "concatenate(size=128 * MiB, extra=16 * MiB)"),
)

_REUSED_ADDRESS = (
    "Allocators often reuse a freed address. The old pointer then works again, but it points at "
    "somebody else's data. The damage shows up far from its cause."
)
dangling = Question(
    "After a resize, other code allocates a buffer. Then something writes through the old "
    "pointer. What happens?",
    ["an error", "nothing that matters", "the other code's buffer is overwritten"],
    _dangling,
    {
        "the other code's buffer is overwritten": f"No error warned you. {_REUSED_ADDRESS}",
        "an error": "You were lucky to get an error: the freed addresses had not been handed out "
        f"again. {_REUSED_ADDRESS}",
        "nothing that matters": "That was luck: the write raised no error, and missed the other "
        f"code's buffer. {_REUSED_ADDRESS}",
    },
    name="resize.dangling",
    experiment=as_written("06", "write_through_old_pointer(size=16 * MiB)"),
)

_ONLY_ADDRESSES = (
    "Reserving takes only addresses, so reserve as many as you might ever need. Memory is taken "
    "when you create a piece. Kernels can use the piece once you have mapped it and set access."
)
reserved = Question(
    "cuMemAddressReserve reserves 256 MiB. How much GPU memory does that take?",
    ["none", "all of it"],
    _reserved,
    {
        "none": _ONLY_ADDRESSES,
        "all of it": "The count of free memory covers the whole GPU, so another process probably "
        f"took some at that moment. Run the cell again.\n\n{_ONLY_ADDRESSES}",
    },
    name="resize.reserved",
    experiment=as_written("06", "grow_step_by_step(piece=32 * MiB)"),
)


def _hint_for_policy(next_capacity: Function, call: Caller) -> str | None:
    capacity = copied = 0
    for needed in [*range(2 * MiB, GiB + 1, 2 * MiB), 5 * GiB]:
        if needed <= capacity:
            continue
        asked = f"With {format_size(capacity)} held and {format_size(needed)} needed"
        outcome = call((capacity, needed))
        if outcome.failure:
            return f"{asked} ({naming(next_capacity, (capacity, needed))}), {outcome.told()}"
        if not isinstance(outcome.value, numbers.Integral):
            return f"{asked}, {outcome.told('cudaMalloc takes whole bytes, as an int.')}"
        copied, capacity = copied + capacity, int(outcome.value)
        if not 0 <= capacity <= sys.maxsize:
            return f"{asked}, {outcome.told('No buffer has that size.')}"
        returned = f"{asked}, you return {format_size(capacity)}"
        if capacity < needed:
            return f"{returned}. The data do not fit."
        if capacity > 1.6 * needed:
            return f"{returned}, over 1.6 times. Much lies idle."
        if copied > 4 * needed:
            return (
                f"By {format_size(needed)} you have copied {format_size(copied)}. "
                "Does your step grow with the size, and fast enough?"
            )
    return None


_FIRST, _SECOND = 100_000, 50_000


def _hint_for_growing(program: Program) -> str | None:
    whole = (_FIRST + _SECOND) * np.float32().itemsize
    large = {
        number
        for number, block in enumerate(program.allocations)
        if block.memory is Memory.DEVICE and block.size >= whole
    }
    doubled = {
        operand.buffer.allocation
        for call in program.calls
        for operand in call.operands
        if operand.argument == 0
    }
    if not large or (doubled and doubled <= large):
        return "Double first in a buffer of its own size, and then grow that buffer on the GPU."
    until = min(calls_of_work(program), default=0)
    for index in cpu_waits(program):
        if index < until:
            line = program.calls[index].site.line
            return f"Line {line} stops the CPU. Could a stream wait instead?"
    return dropped_in_use(program)


policy = Exercise("write a growth policy", tried_by(_hint_for_policy))
grow_in_use = TracedExercise(
    "grow a buffer that is in use",
    inputs=lambda case: (sample(case, _FIRST), sample(case, _SECOND + case), cpu_work),
    expected=lambda first, second, work: np.concatenate([2 * first, second]) + 1,
    overlaps=[
        Overlap("upload", KernelOn(0, "doubling kernel")),
        Overlap("kernel", "CPU work"),
    ],
    also=_hint_for_growing,
    all_on_gpu=True,
)
