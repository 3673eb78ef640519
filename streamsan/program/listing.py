"""A program in words: the real CUDA name of each call, with the learner's names."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice

from streamsan.program.calls import COPY_KINDS, Action, Memory
from streamsan.program.elements import TEMPORARY, elements, is_unnamed
from streamsan.program.parts import Call, CallList, Region
from streamsan.units import format_size

_LISTED, _USES_LISTED = 40, 6


def buffer_name(program: CallList, buffer: Region) -> str:
    if program.traced:
        return elements(program, buffer)
    allocation = program.allocations[buffer.allocation]
    whole = len(buffer) == allocation.size
    return allocation.name if whole else f"{allocation.name}[{buffer.lo}:{buffer.hi}]"


def stream_name(program: CallList, stream: int) -> str:
    """A stream's name as it stands in a sentence."""
    name = program.streams[stream].name
    return f"the {name}" if name.endswith("default stream") else name


def folded(program: CallList, calls: list[Call]) -> Call:
    """The kernels of one traced line as one, without the arrays that only link them."""
    reads = dict.fromkeys(buffer for call in calls for buffer in call.reads)
    writes = dict.fromkeys(buffer for call in calls for buffer in call.writes)
    return calls[-1]._replace(
        reads=tuple(buffer for buffer in reads if not is_unnamed(program, buffer)),
        writes=tuple(buffer for buffer in writes if not is_unnamed(program, buffer)),
    )


def describe(program: CallList, call: Call) -> str:
    """One call, as `cudaMemcpyAsync(mapped <- result, cudaMemcpyDefault) on stream`."""
    text = f"{call.row.cuda_name}({', '.join(_arguments(program, call))})"
    queued_elsewhere = call.row.queued and call.stream
    return f"{text} on {program.streams[call.stream].name}" if queued_elsewhere else text


def is_sleep(call: Call) -> bool:
    """Whether a call is PyTorch's busy kernel, which counts cycles and so has no known time."""
    return call.api == "torch.cuda._sleep"


def _short_name(program: CallList, buffer: Region) -> str:
    is_temporary = program.traced and program.allocations[buffer.allocation].name == TEMPORARY
    return "unnamed" if is_temporary else buffer_name(program, buffer)


def _arguments(program: CallList, call: Call) -> list[str]:
    row, stream = call.row, program.streams[call.stream]
    names = [_short_name(program, buffer) for buffer in call.buffers]
    if row.timed:
        return [] if is_sleep(call) else [f"{call.ms:g} ms"]
    if row.action is Action.ALLOCATE:
        flags = ["cudaHostAllocMapped"] if program.memory_of(call.subject) is Memory.MAPPED else []
        return [*names, format_size(len(call.subject)), *flags]
    if row.action is Action.COPY:
        source, target = names
        ends = f"{target} <- {source}"
        return [ends] if call.kind == "default" else [ends, COPY_KINDS[call.kind]]
    if row.action in (Action.KERNEL, Action.HOST_CODE) and row.queued:
        verbs = ["reads"] * len(call.reads) + ["writes"] * len(call.writes)
        uses = [f"{verb} {name}" for verb, name in zip(verbs, names, strict=True)]
        if len(uses) > _USES_LISTED and program.traced:
            return [*uses[:2], f"{len(uses) - 3} more", uses[-1]]
        return uses
    if call.op == "stream":
        return [stream.name, "non-blocking"] if stream.non_blocking else [stream.name]
    if call.op == "event" or "event" in row.argument_names:
        return [program.events[call.event]]
    return [stream.name] if row.waits_for == "stream" else names


def listing(program: CallList) -> str:
    program.require_known_calls()
    lines = [f"Program {program.name}, {len(program):,} calls"]
    left = len(program)
    for call, count in islice(_rows(program), _LISTED):
        line = f"  line {call.site.line:<3} {describe(program, call)}"
        if count > 1:
            line += f", {count} kernels"
        if call.hidden:
            line += ", an unasked wait"
        lines.append(line)
        left -= count
    if left:
        lines.append(f"  ... and {left:,} more")
    return "\n".join(lines)


def _rows(program: CallList) -> Iterator[tuple[Call, int]]:
    """Each call that is listed, and how many it stands for."""
    for line, run in groupby(program.calls, partial(kernel_line, program)):
        if line:
            kernels = list(run)
            yield folded(program, kernels), len(kernels)
        else:
            yield from ((call, 1) for call in run)


def kernel_line(program: CallList, call: Call) -> object:
    """What a traced line's kernels have in common, and None for any other call."""
    if program.traced and call.op == "launch":
        return call.site, call.stream, call.captured
    return None
