"""The calls that a program can make, with one row for each.

An ordinary new call needs its row here, its method on `Cuda`, and its rule in the checker.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Memory(StrEnum):
    DEVICE = "device"
    PINNED = "pinned"
    MAPPED = "mapped"
    PAGEABLE = "pageable"


class Action(StrEnum):
    """What a call does. The first five act on `Call.target`."""

    ALLOCATE = "allocates"
    FREE = "frees"
    REGISTER = "registers"
    UNREGISTER = "unregisters"
    MAP = "maps"
    COPY = "copies"
    """Reads one range and writes another."""
    FILL = "fills"
    """The GPU writes one range."""
    KERNEL = "runs on the GPU"
    """A kernel reads `Call.reads` and then writes `Call.writes`."""
    HOST_CODE = "runs on the CPU"
    """The same as `KERNEL`, done by the CPU."""
    CREATE = "creates"
    RECORD = "records"
    WAIT = "waits"


@dataclass(frozen=True, slots=True)
class CallType:
    """One row of the table."""

    cuda_name: str
    action: Action
    arguments: str | None = None
    """What the runtime function is given, by the names in `ARGUMENTS`.

    It is None where the executor and the export make the call in a way of their own.
    """
    rule: str | None = None
    """The checker's rule for it. The rules of a copy and of cudaMemset add to this name."""
    queued: bool = False
    """Whether it takes a place in a stream."""
    waits_for: Literal["event", "stream", "device"] | None = None
    """What a wait is for. A queued wait holds back its stream, and any other the CPU."""
    polled: bool = False
    """Whether the runtime function is called again and again until it succeeds."""
    timed: bool = False
    """Whether it only takes `Call.ms` milliseconds, and touches no memory."""
    memory: tuple[Memory, ...] = ()
    """The kinds of memory that it allocates or frees."""
    feature: str | None = None
    """What a GPU must support to run it."""
    plain_name: str | None = None
    """What reports call it, where `cuda_name` would be unclear."""

    @property
    def noun(self) -> str:
        return self.plain_name or self.cuda_name

    @property
    def function(self) -> str:
        return self.cuda_name.removesuffix(" loop")

    @property
    def argument_names(self) -> list[str]:
        return (self.arguments or "").split()

    @property
    def is_work(self) -> bool:
        """Whether it takes time in a stream."""
        return self.queued and self.action in _TAKE_TIME

    @property
    def is_set_up(self) -> bool:
        """Whether a run makes it before the trial starts, where it cannot order anything."""
        return self.action in (Action.ALLOCATE, Action.CREATE) and not self.queued

    @property
    def takes_stream(self) -> bool:
        """Whether it can be given a stream. cudaMemcpy is queued too, but in the default one."""
        return self.queued if self.arguments is None else "stream" in self.argument_names

    @property
    def needs_host_pointer(self) -> bool:
        """Whether its target must not be the result of `cuda.device_pointer`."""
        if self.action is Action.FREE:
            return Memory.DEVICE not in self.memory
        return self.action in (Action.REGISTER, Action.UNREGISTER, Action.MAP)


ARGUMENTS = {
    "result": "where the function stores the new pointer",
    "pointer": "the address of the range that the call writes, or else of its target",
    "source": "the address of the range that a copy reads",
    "size": "the number of bytes in the range",
    "value": "the byte that the call writes",
    "kind": "the copy's cudaMemcpyKind",
    "stream": "the call's stream",
    "event": "the call's event",
}
"""A row may also pass a whole number, or one of the runtime's constants by its name."""

COPY_KINDS = {
    "default": "cudaMemcpyDefault",
    "host_to_host": "cudaMemcpyHostToHost",
    "host_to_device": "cudaMemcpyHostToDevice",
    "device_to_host": "cudaMemcpyDeviceToHost",
    "device_to_device": "cudaMemcpyDeviceToDevice",
}

_TAKE_TIME = (Action.COPY, Action.FILL, Action.KERNEL, Action.HOST_CODE)
_DEVICE, _PINNED, _PAGEABLE = (Memory.DEVICE,), (Memory.PINNED, Memory.MAPPED), (Memory.PAGEABLE,)

# fmt: off
CALLS = {
    "malloc": CallType("cudaMalloc", Action.ALLOCATE, memory=_DEVICE),
    "free": CallType("cudaFree", Action.FREE, "pointer", "cudaFree", memory=_DEVICE),
    "malloc_async": CallType(
        "cudaMallocAsync", Action.ALLOCATE, "result size stream", "stream-ordered memory",
        queued=True, memory=_DEVICE, feature="pools"),
    "free_async": CallType(
        "cudaFreeAsync", Action.FREE, "pointer stream", "stream-ordered memory",
        queued=True, memory=_DEVICE, feature="pools"),
    "host_alloc": CallType("cudaHostAlloc", Action.ALLOCATE, memory=_PINNED),
    "free_host": CallType("cudaFreeHost", Action.FREE, "pointer", "cudaFreeHost", memory=_PINNED),
    "pageable": CallType("malloc", Action.ALLOCATE, memory=_PAGEABLE),
    "release": CallType(
        "free", Action.FREE, rule="free or munmap", memory=_PAGEABLE, plain_name="plain free"),

    "host_register": CallType(
        "cudaHostRegister", Action.REGISTER, "pointer size cudaHostRegisterMapped",
        feature="registration"),
    "host_unregister": CallType(
        "cudaHostUnregister", Action.UNREGISTER, "pointer", "cudaHostUnregister"),
    "device_pointer": CallType(
        "cudaHostGetDevicePointer", Action.MAP, "result pointer 0", feature="mapping"),

    "memcpy": CallType(
        "cudaMemcpy", Action.COPY, "pointer source size kind", "cudaMemcpy", queued=True),
    "memcpy_async": CallType(
        "cudaMemcpyAsync", Action.COPY, "pointer source size kind stream", "cudaMemcpyAsync",
        queued=True),
    "memset": CallType("cudaMemset", Action.FILL, "pointer value size", "cudaMemset", queued=True),
    "memset_async": CallType(
        "cudaMemsetAsync", Action.FILL, "pointer value size stream", "cudaMemsetAsync",
        queued=True),

    "launch": CallType("kernel", Action.KERNEL, rule="kernel launch", queued=True),
    "busy": CallType("busy kernel", Action.KERNEL, rule="kernel launch", queued=True, timed=True),
    "host_func": CallType(
        "cudaLaunchHostFunc", Action.HOST_CODE, rule="cudaLaunchHostFunc", queued=True,
        plain_name="host function"),
    "host_read": CallType("CPU read", Action.HOST_CODE),
    "host_write": CallType("CPU write", Action.HOST_CODE),
    "host_work": CallType("CPU work", Action.HOST_CODE, timed=True),

    "stream": CallType("cudaStreamCreate", Action.CREATE),
    "event": CallType("cudaEventCreate", Action.CREATE),
    "event_record": CallType("cudaEventRecord", Action.RECORD, "event stream", queued=True),
    "stream_wait_event": CallType(
        "cudaStreamWaitEvent", Action.WAIT, "stream event 0", queued=True, waits_for="event"),
    "event_synchronize": CallType(
        "cudaEventSynchronize", Action.WAIT, "event", "cudaEventSynchronize or a successful query",
        waits_for="event"),
    "event_poll": CallType(
        "cudaEventQuery loop", Action.WAIT, "event", "cudaEventSynchronize or a successful query",
        waits_for="event", polled=True),
    "stream_synchronize": CallType(
        "cudaStreamSynchronize", Action.WAIT, "stream", "cudaStreamSynchronize",
        waits_for="stream"),
    "device_synchronize": CallType(
        "cudaDeviceSynchronize", Action.WAIT, "", "cudaDeviceSynchronize", waits_for="device"),
}
# fmt: on


def _calls_where(test: Callable[[CallType], bool]) -> frozenset[str]:
    return frozenset(op for op, row in CALLS.items() if test(row))


ALLOCATIONS = _calls_where(lambda row: row.action is Action.ALLOCATE)
FREES = _calls_where(lambda row: row.action is Action.FREE)
COPIES = _calls_where(lambda row: row.action is Action.COPY)
QUEUED = _calls_where(lambda row: row.queued)
WORK = _calls_where(lambda row: row.is_work)
HOST_WORK = _calls_where(lambda row: row.action is Action.HOST_CODE and not row.queued)
HOST_WAITS = _calls_where(lambda row: row.action is Action.WAIT and not row.queued)
FREED_BY = {
    memory: [op for op, row in CALLS.items() if op in FREES and memory in row.memory]
    for memory in Memory
}
"""The calls that can free each kind of memory, the usual one first."""
