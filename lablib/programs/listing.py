"""A program in words: the real CUDA name of each call, with the learner's names."""

from lablib.programs.model import ALLOCATIONS, COPIES, QUEUED, Buffer, Call, Memory, Program
from lablib.units import format_size

CUDA_NAMES = {
    "malloc": "cudaMalloc",
    "free": "cudaFree",
    "malloc_async": "cudaMallocAsync",
    "free_async": "cudaFreeAsync",
    "host_alloc": "cudaHostAlloc",
    "free_host": "cudaFreeHost",
    "pageable": "malloc",
    "release": "free",
    "host_register": "cudaHostRegister",
    "host_unregister": "cudaHostUnregister",
    "device_pointer": "cudaHostGetDevicePointer",
    "memcpy": "cudaMemcpy",
    "memcpy_async": "cudaMemcpyAsync",
    "memset": "cudaMemset",
    "memset_async": "cudaMemsetAsync",
    "launch": "kernel",
    "busy": "busy kernel",
    "host_func": "cudaLaunchHostFunc",
    "host_read": "CPU read",
    "host_write": "CPU write",
    "host_work": "CPU work",
    "stream": "cudaStreamCreate",
    "event": "cudaEventCreate",
    "event_record": "cudaEventRecord",
    "stream_wait_event": "cudaStreamWaitEvent",
    "event_synchronize": "cudaEventSynchronize",
    "event_poll": "cudaEventQuery loop",
    "stream_synchronize": "cudaStreamSynchronize",
    "device_synchronize": "cudaDeviceSynchronize",
}
_LISTED = 40


def kind_name(kind: str) -> str:
    """`device_to_host` as the runtime spells it: `cudaMemcpyDeviceToHost`."""
    return "cudaMemcpy" + kind.title().replace("_", "")


def buffer_name(program: Program, buffer: Buffer) -> str:
    allocation = program.allocations[buffer.allocation]
    whole = len(buffer) == allocation.size
    return allocation.name if whole else f"{allocation.name}[{buffer.lo}:{buffer.hi}]"


def describe(program: Program, call: Call) -> str:
    """One call, as `cudaMemcpyAsync(mapped <- result, cudaMemcpyDefault) on stream`."""
    text = f"{CUDA_NAMES[call.op]}({', '.join(_arguments(program, call))})"
    queued_elsewhere = call.op in QUEUED and call.stream
    return f"{text} on {program.streams[call.stream].name}" if queued_elsewhere else text


def _arguments(program: Program, call: Call) -> list[str]:
    names = [buffer_name(program, buffer) for buffer in call.buffers]
    stream = program.streams[call.stream]
    if call.op in ALLOCATIONS:
        flags = ["cudaHostAllocMapped"] * (program.memory_of(call.subject) is Memory.MAPPED)
        return [*names, format_size(len(call.subject)), *flags]
    if call.op in COPIES:
        return [f"{names[1]} <- {names[0]}", *[kind_name(call.kind)] * (call.kind != "default")]
    if call.op in ("launch", "host_func"):
        verbs = ["reads"] * len(call.reads) + ["writes"] * len(call.writes)
        return [f"{verb} {name}" for verb, name in zip(verbs, names, strict=True)]
    if call.op in ("busy", "host_work"):
        return [f"{call.ms:g} ms"]
    if call.op in ("stream", "stream_synchronize"):
        return [stream.name, *["non-blocking"] * (call.op == "stream" and stream.non_blocking)]
    return [program.events[call.event]] if "event" in call.op else names


def listing(program: Program) -> str:
    lines = [f"Program {program.name}, {len(program):,} calls"]
    for call in program.calls[:_LISTED]:
        lines.append(f"  line {call.site.line:<3} {describe(program, call)}")
    if len(program) > _LISTED:
        lines.append(f"  ... and {len(program) - _LISTED:,} more")
    return "\n".join(lines)
