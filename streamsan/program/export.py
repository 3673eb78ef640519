"""Writes a program as a complete CUDA C++ file."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files
from string import Template

from streamsan.program.calls import COPY_KINDS, Action, Memory
from streamsan.program.parts import Call, CallList, Region, freed_by, left_registered
from streamsan.program.stamps import Probe, plan_probes, stamp
from streamsan.units import whole_number

_ALLOCATE = {
    Memory.DEVICE: "CHECK(cudaMalloc(&{}, {}));",
    Memory.PINNED: "CHECK(cudaHostAlloc(&{}, {}, cudaHostAllocDefault));",
    Memory.MAPPED: "CHECK(cudaHostAlloc(&{}, {}, cudaHostAllocMapped));",
    Memory.PAGEABLE: "{} = allocate_pageable({});",
}
_FREE = {
    Memory.DEVICE: "CHECK(cudaFree({}));",
    Memory.PINNED: "CHECK(cudaFreeHost({}));",
    Memory.MAPPED: "CHECK(cudaFreeHost({}));",
    Memory.PAGEABLE: "RELEASE({}, {});",
}


def to_cuda(program: CallList, trials: int) -> str:
    writer = _Writer(program)
    probes = [probe for group in writer.probes.values() for probe in group]
    return Template(files(__package__).joinpath("export.cu.in").read_text()).substitute(
        name=_comment(program.name),
        kernels=files(__package__).joinpath("kernels.cu").read_text(),
        trials=whole_number(trials, "The number of trials", "1000"),
        samples=sum(len(probe.offsets) for probe in probes),
        offsets=_numbers(offset for probe in probes for offset in probe.offsets),
        expected=_numbers(value for probe in probes for value in probe.expected),
        set_up=_block(writer.set_up()),
        body=_block(writer.body()),
        final=_block(writer.final()),
        tear_down=_block(writer.tear_down()),
    )


def _block(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)


def _numbers(values: Iterable[int]) -> str:
    return textwrap.fill(", ".join(map(str, values)), 90, subsequent_indent="    ")


def _comment(text: str) -> str:
    """Text that cannot end its comment early, or continue it onto the next line."""
    return " ".join(text.replace("\\", " ").split())


def _identifiers(names: Iterable[str], prefix: str) -> list[str]:
    """A distinct C++ name for each. The prefix keeps `new` or `free` clear of C++'s own."""
    taken: dict[str, None] = {}
    for name in names:
        identifier = f"{prefix}_{re.sub('[^0-9A-Za-z]+', '_', name).strip('_')}"
        while identifier in taken:
            identifier += f"_{len(taken)}"
        taken[identifier] = None
    return list(taken)


def _plus(pointer: str, offset: int) -> str:
    return f"{pointer} {'-' if offset < 0 else '+'} {abs(offset)}" if offset else pointer


class _Writer:
    def __init__(self, program: CallList) -> None:
        self.program = program
        self.probes = plan_probes(program)
        self.buffers = _identifiers((a.name for a in program.allocations), "buf")
        self.streams = ["0", *_identifiers((s.name for s in program.streams[1:]), "stm")]
        self.events = _identifiers(program.events, "evt")
        mapped = [call.subject for call in program.calls if call.row.action is Action.MAP]
        names = _identifiers((program.allocations[b.allocation].name for b in mapped), "ptr")
        self.device_pointers = {
            b.lookup: (name, b.lo) for b, name in zip(mapped, names, strict=True)
        }
        """The variable that keeps each device pointer, and the byte that it points to."""

    def set_up(self) -> Iterable[str]:
        for index, call in enumerate(self.program.calls):
            if call.op == "stream":
                name, info = self.streams[call.stream], self.program.streams[call.stream]
                flag = "cudaStreamNonBlocking" if info.non_blocking else "cudaStreamDefault"
                yield f"cudaStream_t {name};"
                yield f"CHECK(cudaStreamCreateWithFlags(&{name}, {flag}));"
            elif call.op == "event":
                name = self.events[call.event]
                yield f"cudaEvent_t {name};"
                yield f"CHECK(cudaEventCreateWithFlags(&{name}, cudaEventDisableTiming));"
            elif call.row.action is Action.ALLOCATE:
                yield from self._allocate(call, stamp(index))
        yield from (f"unsigned char *{name};" for name, _ in self.device_pointers.values())

    def _allocate(self, call: Call, value: int) -> Iterable[str]:
        name, size = self.buffers[call.subject.allocation], len(call.subject)
        yield f"unsigned char *{name};"
        if call.row.is_set_up:
            memory, fill = self.program.memory_of(call.subject), f"({name}, {value}, {size})"
            yield _ALLOCATE[memory].format(name, size)
            yield f"CHECK(cudaMemset{fill});" if memory is Memory.DEVICE else f"memset{fill};"

    def body(self) -> Iterable[str]:
        site = None
        for index, call in enumerate(self.program.calls):
            if call.row.is_set_up:
                continue
            if call.site != site:
                site = call.site
                yield f"// line {site.line}: {_comment(site.text)}"
            yield from self._statements(index, call)

    def _statements(self, index: int, call: Call) -> list[str]:
        row, stream = call.row, self.streams[call.stream]
        if row.arguments is not None:
            arguments = ", ".join(self._argument(name, index, call) for name in row.argument_names)
            return [f"{'POLL' if row.polled else 'CHECK'}({row.function}({arguments}));"]
        if row.action is Action.FREE:
            size = self.program.allocations[call.subject.allocation].size
            return [f"RELEASE({self._host_pointer(call.subject)}, {size});"]
        if row.action is Action.KERNEL:
            return self._kernel_accesses(index, call) or [f"kernel_busy({call.ms:g}, {stream});"]
        if row.queued:
            inside = [f"    {line}" for line in self._cpu_accesses(index, call)]
            return [f"host_function({stream}, [=] {{", *inside, "});"]
        return [f"cpu_work({call.ms:g});"] if row.timed else self._cpu_accesses(index, call)

    def _argument(self, name: str, index: int, call: Call) -> str:
        match name:
            case "result":
                return (
                    f"&{self._pointer(replace(call.subject, alias=call.row.action is Action.MAP))}"
                )
            case "pointer" if call.row.needs_host_pointer:
                return self._host_pointer(call.subject)
            case "pointer":
                return self._pointer(call.buffers[-1])
            case "source":
                return self._pointer(call.reads[0])
            case "size":
                return str(len(call.buffers[-1]))
            case "value":
                return str(stamp(index))
            case "kind":
                return COPY_KINDS[call.kind]
            case "stream":
                return self.streams[call.stream]
            case "event":
                return self.events[call.event]
        return name

    def _kernel_accesses(self, index: int, call: Call) -> list[str]:
        stream = self.streams[call.stream]
        reads = [self._kernel_read(probe, stream) for probe in self.probes.get(index, [])]
        return reads + [
            f"kernel_write({self._pointer(b)}, {len(b)}, {stamp(index)}, {stream});"
            for b in call.writes
        ]

    def _cpu_accesses(self, index: int, call: Call) -> list[str]:
        reads = [self._cpu_read(probe) for probe in self.probes.get(index, [])]
        return reads + [
            f"memset({self._host_pointer(b)}, {stamp(index)}, {len(b)});" for b in call.writes
        ]

    def _kernel_read(self, probe: Probe, stream: str) -> str:
        base = self._pointer(replace(probe.buffer, lo=0))
        return f"kernel_read({base}, {probe.first}, {len(probe.offsets)}, {stream});"

    def _cpu_read(self, probe: Probe) -> str:
        base = self.buffers[probe.buffer.allocation]
        return f"cpu_read({base}, {probe.first}, {len(probe.offsets)});"

    def final(self) -> Iterable[str]:
        for probe in self.probes.get(len(self.program), []):
            on_device = self.program.memory_of(probe.buffer) is Memory.DEVICE
            yield self._kernel_read(probe, "0") if on_device else self._cpu_read(probe)

    def tear_down(self) -> Iterable[str]:
        for buffer in left_registered(self.program.calls):
            yield f"CHECK(cudaHostUnregister({self._host_pointer(buffer)}));"
        freed = freed_by(self.program.calls)
        for number, allocation in enumerate(self.program.allocations):
            if number not in freed:
                yield _FREE[allocation.memory].format(self.buffers[number], allocation.size)
        yield from (f"CHECK(cudaEventDestroy({name}));" for name in self.events)
        yield from (f"CHECK(cudaStreamDestroy({name}));" for name in self.streams[1:])

    def _host_pointer(self, buffer: Region) -> str:
        return _plus(self.buffers[buffer.allocation], buffer.lo)

    def _pointer(self, buffer: Region) -> str:
        if not buffer.alias:
            return self._host_pointer(buffer)
        name, lo = self.device_pointers[buffer.lookup]
        return _plus(name, buffer.lo - lo)
