"""Points out waits that a safe program does not need."""

from dataclasses import replace

from lablib.checker.conflicts import conflicts
from lablib.checker.ordering import Ordering
from lablib.checker.rules import Basis
from lablib.checker.survey import Survey
from lablib.programs.listing import CUDA_NAMES
from lablib.programs.model import HOST_WAITS, Program

_WAITS = HOST_WAITS | {"stream_wait_event"}
_LINES_TRIED = 20
_CALLS_RECHECKED = 200_000
"""Each line that is tried costs a whole check, so a very long program has fewer tried."""


def needless_waits(program: Program) -> list[str]:
    """Take out one line's waits at a time, widest first, and keep them out if all stays safe.

    The advice therefore holds when all of it is followed. A wait that ends the program delays
    nothing, and is left alone.
    """
    work = [index for index, call in enumerate(program.calls) if call.op not in _WAITS]
    waits = dict.fromkeys(
        (call.site, call.op) for call in program.calls[: max(work, default=0)] if call.op in _WAITS
    )
    widest_first = sorted(waits, key=lambda wait: wait[1] != "device_synchronize")
    needless = []
    for wait in widest_first[: min(_LINES_TRIED, _CALLS_RECHECKED // max(len(program), 1))]:
        without = replace(program, calls=tuple(c for c in program.calls if (c.site, c.op) != wait))
        if not any(conflicts(Ordering(Survey(without), Basis.PROMISED))):
            program = without
            needless.append(wait)
    return [
        f"The {CUDA_NAMES[op]} on line {site.line} is needless: the program is safe without it."
        for site, op in sorted(needless)
    ]
