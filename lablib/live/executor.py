"""Sets a program up on the GPU, makes its calls one by one, and judges a trial."""

import ctypes
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver, runtime

from lablib.gpu import kernels, memory
from lablib.gpu.status import check, is_done
from lablib.gpu.timing import clock, time_limit, wait_for_gpu
from lablib.live.machine import require_host_functions
from streamsan.program.calls import ALLOCATIONS, COPY_KINDS, Action, Memory
from streamsan.program.model import Call, Program, Region, left_registered
from streamsan.program.parts import freed_by
from streamsan.program.stamps import Probe, plan_probes, stamp

_HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_POLL_LIMIT_S = 30


class ProgramExecutor:
    """One program's streams, events, buffers and logs. `steps` are the calls that a trial makes.

    Each step is prepared once, so that a trial has only to look up its addresses and events.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.steps = [i for i, call in enumerate(program.calls) if not call.row.is_set_up]
        self.streams = [cupy.cuda.Stream.null]
        self.streams += [cupy.cuda.Stream(non_blocking=s.non_blocking) for s in program.streams[1:]]
        self._events: list[Any] = []
        self._probes = plan_probes(program)
        probes = [probe for group in self._probes.values() for probe in group]
        self._expected = np.array([value for p in probes for value in p.expected], np.uint8)
        self._offsets = cupy.asarray(
            np.array([o for p in probes for o in p.offsets] + [0], np.uint64)
        )
        self._gpu_log = cupy.zeros(len(self._offsets), np.uint8)
        self._cpu_log = np.zeros(len(self._offsets), np.uint8)
        self._owned: dict[int, memory.Buffer] = {}
        self._base: dict[int, int] = {}
        self._device_base: dict[int, int] = {}
        """Where byte 0 of its allocation lies for each device pointer, by `Region.lookup`."""
        self._made: list[Call] = []
        self._callbacks: list[Any] = []
        self._prepared = {i: self._prepare(i, program.calls[i]) for i in self.steps}
        self.current: int | None = None
        """The call being made, for a report of its failure."""

    def reset(self) -> None:
        """Undo the last trial: new events, and each buffer present with its first stamp."""
        self.undo()
        self._events = [cupy.cuda.Event(disable_timing=True) for _ in self.program.events]
        for index, call in enumerate(self.program.calls):
            if call.op in ALLOCATIONS and call.row.is_set_up:
                self._restore(call.subject.allocation, stamp(index))
        self._cpu_log[:] = 0
        check(runtime.cudaMemset(self._gpu_log.data.ptr, 0, len(self._gpu_log)))
        wait_for_gpu()

    def _restore(self, number: int, value: int) -> None:
        allocation = self.program.allocations[number]
        if number not in self._owned:
            self._owned[number] = memory.buffer(allocation.memory, allocation.size, value=None)
            self._base[number] = self._owned[number].ptr
        if allocation.memory is Memory.DEVICE:
            kernels.fill_at(self._base[number], allocation.size, value)
        else:
            ctypes.memset(self._base[number], value, allocation.size)

    def undo(self) -> None:
        """Give back what the calls made so far have registered, or taken from the pool."""
        runtime.cudaDeviceSynchronize()
        for buffer in left_registered(self._made):
            runtime.cudaHostUnregister(self._host_ptr(buffer))
        freed = freed_by(self._made)
        for call in self._made:
            if call.op in ALLOCATIONS and call.subject.allocation not in freed:
                runtime.cudaFree(self._base[call.subject.allocation])
        self._made = []

    def close(self) -> None:
        self.undo()
        self._owned.clear()
        # These refer to `self`, and the garbage collector might free it during a later trial.
        self._prepared.clear()
        self._callbacks.clear()

    def make(self, index: int) -> None:
        """Make one call."""
        self.current = index
        self._prepared[index]()
        self._made.append(self.program.calls[index])

    def wrong_reads(self) -> list[int]:
        """End a trial, and list the calls that read wrong; `len(program)` is the final content."""
        self.current = None
        wait_for_gpu()
        for probe in self._probes.get(len(self.program), []):
            if self.program.memory_of(probe.buffer) is Memory.DEVICE:
                self._kernel_read(probe, None)
            else:
                self._cpu_read(probe)
        wrong = (self._gpu_log.get() | self._cpu_log)[:-1] != self._expected
        return [
            index
            for index, probes in self._probes.items()
            if wrong[probes[0].first : probes[-1].first + len(probes[-1].offsets)].any()
        ]

    def _host_ptr(self, buffer: Region) -> int:
        return self._base[buffer.allocation] + buffer.lo

    def _ptr(self, buffer: Region) -> int:
        if buffer.alias:
            return self._device_base[buffer.lookup] + buffer.lo
        return self._host_ptr(buffer)

    def _prepare(self, index: int, call: Call) -> Callable[[], object]:
        row = call.row
        if row.arguments is not None:
            return self._runtime_call(index, call)
        if row.action is Action.FREE:
            return partial(self._release, call.subject)
        if row.action is Action.KERNEL:
            return partial(self._launch, index, call)
        if row.queued:
            return self._host_function(index, call)
        if row.timed:
            return partial(self._host_work, call.ms)
        return partial(self._cpu_accesses, index, call)

    def _runtime_call(self, index: int, call: Call) -> Callable[[], None]:
        row = call.row
        function = getattr(runtime, row.function)
        if row.polled:
            function = partial(_poll, function)
        values = [
            self._argument(name, index, call) for name in row.argument_names if name != "result"
        ]
        lookups = [(place, value) for place, value in enumerate(values) if type(value) is partial]
        notes: dict[Action, Callable[[Region, Any], object]] = {
            Action.ALLOCATE: self._note_address,
            Action.MAP: self._note_device_pointer,
            Action.FREE: self._disown,
        }
        note = notes.get(row.action)

        def make() -> None:
            for place, look_up in lookups:
                values[place] = look_up()
            result = check(function(*values), row.function)
            if note:
                note(call.subject, result)

        return make

    def _argument(self, name: str, index: int, call: Call) -> Any:
        """Its value, or a `partial` that gives it if it changes from one trial to the next."""
        match name:
            case "pointer":
                address = self._host_ptr if call.row.needs_host_pointer else self._ptr
                return partial(address, call.buffers[-1])
            case "source":
                return partial(self._ptr, call.reads[0])
            case "size":
                return len(call.buffers[-1])
            case "value":
                return stamp(index)
            case "kind":
                return getattr(runtime.cudaMemcpyKind, COPY_KINDS[call.kind])
            case "stream":
                return int(self.streams[call.stream].ptr)
            case "event":
                return partial(self._event_ptr, call.event)
        return int(name) if name.isdigit() else getattr(runtime, name)

    def _event_ptr(self, number: int) -> int:
        return int(self._events[number].ptr)

    def _note_address(self, buffer: Region, ptr: int) -> None:
        self._base[buffer.allocation] = int(ptr)

    def _note_device_pointer(self, buffer: Region, ptr: int) -> None:
        self._device_base[buffer.lookup] = int(ptr) - buffer.lo

    def _disown(self, buffer: Region, _: object = None) -> tuple[Callable[[], object], ...]:
        """Keep a buffer from freeing itself, and return the functions that would have freed it."""
        owned = self._owned.pop(buffer.allocation, None)
        detached = owned.free.detach() if owned else None
        return detached[2] if detached else ()

    def _release(self, buffer: Region) -> None:
        """Unmap at once. The buffer's own way of freeing would wait for the GPU first."""
        if self.program.memory_of(buffer) is Memory.PAGEABLE:
            for release in self._disown(buffer):
                release()

    def _kernel_read(self, probe: Probe, stream: Any) -> None:
        base = self._ptr(probe.buffer) - probe.buffer.lo
        offsets, log = (
            self._offsets.data.ptr + 8 * probe.first,
            self._gpu_log.data.ptr + probe.first,
        )
        kernels.launch("sample", 32, base, offsets, log, len(probe.offsets), stream=stream)

    def _cpu_read(self, probe: Probe) -> None:
        base = self._base[probe.buffer.allocation]
        for slot, offset in enumerate(probe.offsets, probe.first):
            self._cpu_log[slot] = ctypes.c_ubyte.from_address(base + offset).value

    def _cpu_accesses(self, index: int, call: Call) -> None:
        for probe in self._probes.get(index, []):
            self._cpu_read(probe)
        for buffer in call.writes:
            ctypes.memset(self._host_ptr(buffer), stamp(index), len(buffer))

    def _host_work(self, ms: float) -> None:
        end = clock() + ms
        while clock() < end:
            if self._callbacks:
                time.sleep(0)  # Lets go of the GIL, which a host function needs.

    def _host_function(self, index: int, call: Call) -> Callable[[], object]:
        require_host_functions()
        self._callbacks.append(_HOST_FUNCTION(lambda _: self._cpu_accesses(index, call)))
        function = driver.CUhostFn(ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value)
        stream = int(self.streams[call.stream].ptr)
        return lambda: check(driver.cuLaunchHostFunc(stream, function, 0))

    def _launch(self, index: int, call: Call) -> None:
        stream, probes = self.streams[call.stream], self._probes.get(index, [])
        for probe in probes:
            self._kernel_read(probe, stream)
        for buffer in call.writes:
            kernels.fill_at(self._ptr(buffer), len(buffer), stamp(index), stream)
        if not probes and not call.writes:
            kernels.busy(call.ms, stream)


def _poll(query: Callable[..., Any], *arguments: object) -> Any:
    check_time = time_limit(_POLL_LIMIT_S)
    while not is_done(returned := query(*arguments)):
        check_time()
    return returned
