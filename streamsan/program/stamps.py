"""How a run tells right from wrong: each write stamps its own byte, and reads are sampled.

The GPU runner and the C++ export follow the same plan, so their counts mean the same.
"""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from streamsan.errors import BadValue
from streamsan.program.calls import Action
from streamsan.program.flow import UNDEFINED, Read, trace
from streamsan.program.parts import CallList, Region
from streamsan.units import BUSY_LIMIT_MS, duration_ms

MAX_RUN_CALLS = 2000


class Probe(NamedTuple):
    """The bytes that one read samples, far end first, and where they go in the log."""

    buffer: Region
    first: int
    offsets: list[int]
    expected: list[int]


def stamp(call: int) -> int:
    """The byte that a call writes. It repeats every 255 calls, which can only hide a fault."""
    return call % 255 + 1


def plan_probes(program: CallList) -> dict[int, list[Probe]]:
    """The probes of each reading call; those of the final contents are at `len(program)`."""
    require_runnable(program)
    edges: dict[int, set[int]] = defaultdict(set)
    for call in program.calls:
        for buffer in call.buffers:
            edges[buffer.allocation] |= {buffer.lo, buffer.hi}

    probes: dict[int, list[Probe]] = defaultdict(list)
    logged = 0
    for read in trace(program):
        samples = _samples(read, edges[read.buffer.allocation])
        if samples:
            probes[read.call].append(
                Probe(read.buffer, logged, list(samples), list(samples.values()))
            )
            logged += len(samples)
    return dict(probes)


def _samples(read: Read, edges: set[int]) -> dict[int, int]:
    starts = [lo for lo, _, _ in read.runs]
    beside = {offset for edge in edges.union(starts) for offset in (edge - 1, edge)}
    inside = sorted((o for o in beside if read.buffer.lo <= o < read.buffer.hi), reverse=True)
    origins = {offset: read.runs[bisect_right(starts, offset) - 1][2] for offset in inside}
    return {offset: stamp(origin) for offset, origin in origins.items() if origin != UNDEFINED}


def require_runnable(program: CallList) -> None:
    if program.traced:
        raise BadValue(
            "A traced program holds the order of your code's calls, and not its kernels, so it "
            "cannot be run or exported.",
            "Give it to lablib.check. To run the code on a GPU, make it a @lablib.experiment.",
        )
    if len(program) > MAX_RUN_CALLS:
        raise BadValue(
            f"A program that is run or exported may have {MAX_RUN_CALLS:,} calls, "
            f"and this one has {len(program):,}.",
            "Shorten its loops. lablib.check takes it as it is.",
        )
    for call in program.calls:
        if call.row.action is Action.KERNEL:
            duration_ms(call.ms, BUSY_LIMIT_MS)
