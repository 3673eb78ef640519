"""Which of a program's calls do each step of an exercise, found by following the bytes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from streamsan.program.flow import Delivery, Source, deliveries
from streamsan.program.model import Call, Program, Region

Step = tuple[str, int]
"""A piece of an exercise's work, counted from 0: ("launch", 1) is the second kernel.

CPU writes count in program order. Kernels and CPU reads are told apart by the bytes that they
get. The n-th upload, download or copy is whatever moves the bytes of the n-th writer.
"""

Calls = tuple[int, ...]
Steps = dict[Step, Calls]
"""The calls that do each step. A kernel's are its busy calls, and then its launch."""

MOVES = ("upload", "download", "copy")
_UNORDERED = ("launch", "host_read")
_MAX_MATCHES = 120


class Flow(NamedTuple):
    """`reader` must see `size` bytes that `writer` wrote, through any copies.

    `at` is where they must begin, in its buffer or among the bytes that it reads, if that matters.
    """

    writer: Step
    reader: Step
    size: int
    at: int | None = None


class Piece(NamedTuple):
    """Bytes `lo` to `hi` of a buffer, `position` bytes into a step's input."""

    position: int
    lo: int
    hi: int
    source: Source


def sort_of(program: Program, call: Call) -> str:
    """The call's name, except that a copy is an upload, a download or a plain copy."""
    return program.direction(call) or call.op


def merged(buffers: Iterable[Region]) -> list[Region]:
    """The same bytes once each: allocations in the order first named, and each by address."""
    by_allocation: dict[int, list[Region]] = defaultdict(list)
    for buffer in buffers:
        by_allocation[buffer.allocation].append(buffer)
    ranges: list[Region] = []
    for allocation, parts in by_allocation.items():
        for part in sorted(parts, key=lambda part: part.lo):
            lo, hi = part.lo, part.hi
            if ranges and ranges[-1].allocation == allocation and lo <= ranges[-1].hi:
                last = ranges.pop()
                lo, hi = last.lo, max(hi, last.hi)
            ranges.append(Region(allocation, lo, hi))
    return ranges


class Work:
    """A program's calls, gathered into the steps that `counts` and `flows` speak of.

    `found` has the steps of each sort in program order. `carried` has, for each sort of copy
    that the flows account for, the writer whose bytes each such step moves.
    """

    def __init__(
        self,
        program: Program,
        counts: Mapping[str, int],
        flows: Sequence[Flow],
        long_kernels: bool,
    ) -> None:
        self.program, self.flows = program, flows
        self.sorts = [sort_of(program, call) for call in program.calls]
        self.found: dict[str, list[Calls]] = defaultdict(list)
        for index, sort in enumerate(self.sorts):
            self.found[sort].append((index,))
        for sort in ("host_write", "host_read", "host_work"):
            if len(self.found[sort]) > counts.get(sort, len(program)):
                self.found[sort] = self._joined(sort, counts[sort])
        if long_kernels:
            self.found["launch"] = list(self._long_kernels())
        writers = {sort: self._writers_served_by(sort) for sort in MOVES}
        self.carried = {s: served for s, served in writers.items() if len(served) == counts.get(s)}
        writing = {flow.writer[0] for flow in flows}
        self._writers = {index for index, sort in enumerate(self.sorts) if sort in writing}
        self._reads: dict[int, list[Delivery]] = defaultdict(list)
        for read in deliveries(program):
            self._reads[read.call].append(read)

    def _joined(self, sort: str, wanted: int) -> list[Calls]:
        """The CPU may do a step in parts, which are joined until they make up its size."""
        indices = [index for (index,) in self.found[sort]]
        if sort == "host_work":
            timed = tuple(index for index in indices if self.program.calls[index].ms)
            return [timed] if timed and wanted == 1 else self.found[sort]
        steps: list[Calls] = []
        missing = 0
        for index in indices:
            if missing <= 0:
                step = sort, len(steps)
                written = max((f.size for f in self.flows if f.writer == step), default=0)
                missing = written + sum(f.size for f in self.flows if f.reader == step)
                steps.append(())
            steps[-1] += (index,)
            missing -= len(self.program.calls[index].buffers[0])
        return steps

    def _long_kernels(self) -> Iterator[Calls]:
        begun: dict[int, list[int]] = defaultdict(list)
        for index, call in enumerate(self.program.calls):
            if call.op == "busy" and call.ms:
                begun[call.stream].append(index)
            elif call.op == "launch":
                yield (*begun.pop(call.stream, ()), index)

    def _writers_served_by(self, sort: str) -> list[Step]:
        def crosses(flow: Flow) -> bool:
            ends = flow.writer[0] == "launch", flow.reader[0] == "launch"
            return ends == (sort != "upload", sort != "download")

        return sorted({flow.writer for flow in self.flows if crosses(flow)})

    def matches(self) -> list[Steps]:
        """The ways to tell the steps apart that the bytes allow, or else program order."""
        in_order = {
            (sort, number): calls
            for sort, found in self.found.items()
            for number, calls in enumerate(found)
            if sort not in self.carried
        }
        ends = (step for flow in self.flows for step in (flow.writer, flow.reader))
        undecided = list(dict.fromkeys(step for step in ends if step[0] in _UNORDERED))
        decided = {step: calls for step, calls in in_order.items() if step not in undecided}
        matches = list(islice(self._extended(decided, undecided), _MAX_MATCHES))
        return [steps | self._moves(steps) for steps in matches or [in_order]]

    def _extended(self, steps: Steps, undecided: list[Step]) -> Iterator[Steps]:
        if not undecided:
            yield steps
            return
        step, *rest = undecided
        for calls in self.found[step[0]]:
            tried = steps | {step: calls}
            flows = (f for f in self.flows if step in f[:2] and {*f[:2]} <= tried.keys())
            if calls not in steps.values() and all(self.pieces(tried, flow) for flow in flows):
                yield from self._extended(tried, rest)

    def _moves(self, steps: Steps) -> Steps:
        moves = {}
        for sort, writers in self.carried.items():
            for number, writer in enumerate(writers):
                flows = (flow for flow in self.flows if flow.writer == writer)
                pieces = (piece for flow in flows for piece in self.pieces(steps, flow))
                copies = {copy for piece in pieces for copy in self.copies(piece, sort)}
                moves[sort, number] = tuple(sorted(copies))
        return moves

    def copies(self, piece: Piece, sort: str) -> list[int]:
        """The copies of one sort that a piece went through."""
        return [copy for copy in piece.source.copies() if self.sorts[copy] == sort]

    def pieces(self, steps: Steps, flow: Flow) -> list[Piece]:
        """What the flow's reader gets from its writer."""
        return [p for p in self.input(steps[flow.reader]) if p.source.origin in steps[flow.writer]]

    def input(self, step: Calls) -> list[Piece]:
        """What a step reads, end to end, without the buffers that hold no writer's bytes."""
        pieces: list[Piece] = []
        position = 0
        for span, runs in self._spans(step):
            if not any(source.origin in self._writers for *_, source in runs):
                continue
            reached = span.lo
            for lo, hi, source in sorted(runs, key=lambda run: run[0]):
                lo = max(lo, reached)
                if lo < hi:
                    pieces.append(Piece(position + lo - span.lo, lo, hi, source))
                    reached = hi
            position += len(span)
        return pieces

    def _spans(self, step: Calls) -> Iterator[tuple[Region, list[tuple[int, int, Source]]]]:
        """Slices that adjoin are one range, unless the CPU comes back to a buffer for more."""
        reads = [read for index in step for read in self._reads[index]]
        spans = merged(read.buffer for read in reads)
        repeats = sum(map(len, spans)) < sum(len(read.buffer) for read in reads)
        if repeats and reads[0].call != reads[-1].call:
            yield from ((read.buffer, read.runs) for read in reads)
            return
        for span in spans:
            yield span, [run for read in reads if read.buffer.overlaps(span) for run in read.runs]

    def delivers(self, steps: Steps, flow: Flow) -> bool:
        """Whether the reader gets the writer's bytes once each, in order, and in their place."""
        pieces = self.pieces(steps, flow)
        if not pieces:
            return False
        written = merged(
            b for index in steps[flow.writer] for b in self.program.calls[index].writes
        )
        starts = list(accumulate(map(len, written), initial=0))

        def offset(piece: Piece) -> int:
            """Where the piece lay among the bytes that the writer wrote."""
            lo = piece.lo - piece.source.shift
            byte = Region(piece.source.allocation, lo, lo + 1)
            return next(
                s + lo - b.lo for s, b in zip(starts, written, strict=False) if b.overlaps(byte)
            )

        place, first = pieces[0].position, offset(pieces[0])
        in_place = flow.at == place or 0 < pieces[0].lo == flow.at
        arrived = 0
        for piece in pieces:
            if (piece.position, offset(piece)) != (place + arrived, first + arrived):
                break
            arrived += piece.hi - piece.lo
        return arrived >= flow.size and (flow.at is None or (in_place and first in starts))
