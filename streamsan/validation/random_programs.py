"""Seeded random programs that use every call, with no `error` or `lifetime` verdict."""

import random
from dataclasses import replace
from operator import attrgetter
from typing import Any

from streamsan.check.model import Verdict
from streamsan.check.report import Report
from streamsan.program.builder import Cuda, Stream, program
from streamsan.program.calls import CALLS, FREED_BY, WORK, Memory
from streamsan.program.model import Program, Region, Site
from streamsan.units import KiB, MiB

_KINDS = ("device", "device", "pooled", "pinned", "mapped", "registered", "pageable", "pageable")
_ON_DEVICE = ("device", "pooled")
_sort = attrgetter("action", "queued", "takes_stream", "waits_for")
_MEMORY = {"pooled": Memory.DEVICE, "registered": Memory.PAGEABLE}


def random_program(seed: int) -> Program:
    """For 40% of the seeds, the checker's fixes are applied until the verdict is `safe`."""
    rng = random.Random(seed)
    while True:
        made = _numbered(replace(_draw(rng), name=f"seed_{seed}"))
        report = Report(made)
        if report.verdict in (Verdict.ERROR, Verdict.LIFETIME) or streams_used(made) < 2:
            continue
        if seed % 5 >= 2:
            return made
        while report.findings and (fixed := report.findings[0].fix.program):
            report = Report(_numbered(fixed))
        return report.program


def streams_used(made: Program) -> int:
    return len({call.stream for call in made.calls if call.op in WORK})


def _numbered(made: Program) -> Program:
    """Give each call a line of its own."""
    calls = (call._replace(site=Site("", line, "")) for line, call in enumerate(made.calls, 1))
    return replace(made, calls=tuple(calls), origin=None)


@program
def _draw(cuda: Cuda, rng: random.Random) -> None:
    author = _Author(cuda, rng)
    for _ in range(rng.randint(5, 10)):
        rng.choices([author.copy, author.work, author.order], [4, 5, 3])[0]()
    if rng.random() < 0.25:
        author.free_one()


class _Author:
    def __init__(self, cuda: Cuda, rng: random.Random) -> None:
        self.cuda, self.rng = cuda, rng
        self.half = rng.choice([2 * KiB, 128 * KiB, MiB // 2])
        self.streams = [None, *(cuda.stream(rng.random() < 0.5) for _ in range(rng.randint(2, 3)))]
        self.events = [cuda.event(), cuda.event()]
        kinds = ["device", rng.choice(_KINDS[3:]), *rng.sample(_KINDS, rng.randint(0, 2))]
        self.buffers = [(kind, self._allocate(kind)) for kind in kinds]

    def _allocate(self, kind: str) -> Region:
        cuda, size = self.cuda, 2 * self.half
        if kind == "device":
            return cuda.malloc(size)
        if kind == "pooled":
            stream = self._stream()
            buffer = cuda.malloc_async(size, stream=stream)
            cuda.memset_async(buffer, stream=stream)
            cuda.stream_synchronize(stream)
            return buffer
        if kind in ("pinned", "mapped"):
            return cuda.host_alloc(size, mapped=kind == "mapped")
        buffer = cuda.pageable(size)
        if kind == "registered":
            cuda.host_register(buffer)
        return buffer

    def _any(self, op: str) -> Any:
        """The call `op` or another of its sort, so that a new row of the table is tried too."""
        alike = [other for other, row in CALLS.items() if _sort(row) == _sort(CALLS[op])]
        return getattr(self.cuda, self.rng.choice(alike) if len(alike) > 1 else op)

    def _stream(self) -> Stream | None:
        return self.rng.choice(self.streams)

    def _part(self, buffer: Region, whole: bool) -> Region:
        lo = self.rng.choice([0, self.half // 2, self.half])
        return buffer if whole else buffer[lo : lo + self.half]

    def _pick(self, *unwanted: str) -> Region:
        buffer = self.rng.choice([b for kind, b in self.buffers if kind not in unwanted])
        return self._part(buffer, self.rng.random() < 0.6)

    def copy(self) -> None:
        cuda, rng = self.cuda, self.rng
        ends = rng.sample(self.buffers, 2)
        whole, kind = rng.random() < 0.6, "default"
        dst, src = (self._part(buffer, whole) for _, buffer in ends)
        if rng.random() < 0.3 and all(memory != "pageable" for memory, _ in ends):
            kind = "device_to_device"
            dst, src = (
                part if memory in _ON_DEVICE else cuda.device_pointer(part)
                for (memory, _), part in zip(ends, (dst, src), strict=True)
            )
        if rng.random() < 0.35:
            self._any("memcpy")(dst, src, kind=kind)
        else:
            self._any("memcpy_async")(dst, src, kind=kind, stream=self._stream())

    def work(self) -> None:
        cuda, rng = self.cuda, self.rng
        op = rng.choice(["launch"] * 5 + ["memset", "memset_async", "host_func"] + ["host"] * 4)
        reading = rng.random() < 0.5
        if op in ("host", "host_func"):
            buffer = self._pick(*_ON_DEVICE)
            if op == "host":
                (cuda.host_read if reading else cuda.host_write)(buffer)
            elif reading:
                cuda.host_func(reads=[buffer], stream=self._stream())
            else:
                cuda.host_func(writes=[buffer], stream=self._stream())
        elif op == "launch":
            source, target = self._pick("pageable"), self._pick("pageable")
            writing = not reading or rng.random() < 0.3
            cuda.launch([source] if reading else [], [target] if writing else [], self._stream())
        elif op == "memset":
            self._any("memset")(self._pick("pageable"))
        else:
            self._any("memset_async")(self._pick("pageable"), stream=self._stream())

    def order(self) -> None:
        cuda, event, stream = self.cuda, self.rng.choice(self.events), self._stream()
        roll = self.rng.random()
        if roll < 0.55:
            cuda.event_record(event, stream)
        if 0.2 < roll < 0.4 or 0.55 < roll < 0.7:
            cuda.stream_wait_event(self._stream(), event)
        elif 0.4 < roll < 0.55 or 0.7 < roll < 0.8:
            self._any("event_synchronize")(event)
        elif roll > 0.97:
            self._any("device_synchronize")()
        elif roll > 0.8:
            self._any("stream_synchronize")(stream)

    def free_one(self) -> None:
        """Free a buffer, then read another: that is what shows whether the free waited."""
        kind, buffer = self.buffers.pop(self.rng.randrange(len(self.buffers)))
        if kind == "registered":
            self.cuda.host_unregister(buffer)
        if kind == "pooled" and self.rng.random() < 0.5:
            self.cuda.free_async(buffer, self._stream())
        else:
            getattr(self.cuda, FREED_BY[_MEMORY.get(kind) or Memory(kind)][0])(buffer)
        for memory, other in self.buffers:
            if memory not in _ON_DEVICE:
                self.cuda.host_read(other)
