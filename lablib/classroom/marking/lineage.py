"""Which of a traced program's calls work on which data, found by following the bytes."""

from collections import defaultdict

from streamsan.program.calls import Memory
from streamsan.program.flow import Source, deliveries
from streamsan.program.model import Program, Region


class Lineage:
    """For each call, the calls that it `needs` and the `batches` that it works on.

    A batch is a row of the answer's first argument. The `useful` calls are those on the way from
    the inputs to the result.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self.needs: dict[int, set[int]] = defaultdict(set)
        self.batches: dict[int, set[int]] = defaultdict(set)
        self._from_inputs: set[int] = set()
        self._to_result: set[int] = set()
        for index, buffer, runs in deliveries(program):
            for *_, source in runs:
                self._follow(index, buffer, source)
        self.useful = self._from_inputs & self._to_result
        self._pass_batches_on()

    def _follow(self, index: int, buffer: Region, source: Source) -> None:
        """Notes that a call reads bytes from a source."""
        program, copies = self._program, set(source.copies())
        before = {source.origin, *self.needs[source.origin]}
        self.needs[index] |= before | copies
        for copy in copies:
            self.needs[copy] |= before
        if self._is_kernel(index):
            is_input = program.allocations[source.allocation].memory is not Memory.DEVICE
            if is_input or source.origin in self._from_inputs:
                self._from_inputs |= {index, source.origin, *copies}
            for operand in program.calls[index].operands:
                if operand.argument == 0 and operand.buffer == buffer:
                    for step in (index, *before, *copies):
                        self.batches[step].update(operand.rows)
        elif self._is_kernel(source.origin) and self._reaches_the_caller(buffer):
            self._to_result |= {index, *before, *copies}
            if source.origin in self._from_inputs:
                self._from_inputs |= {index, *copies}

    def _is_kernel(self, index: int) -> bool:
        return 0 <= index < len(self._program) and self._program.calls[index].op == "launch"

    def _reaches_the_caller(self, buffer: Region) -> bool:
        """Whether a buffer is in host memory, or still has an owner when the answer returns."""
        block = self._program.allocations[buffer.allocation]
        drop = block.lease.drop if block.lease else None
        return block.memory is not Memory.DEVICE or not drop or drop.next_call > len(self._program)

    def _pass_batches_on(self) -> None:
        """A call works on the batches of the kernels it needs. A busy kernel joins the next one."""
        calls = self._program.calls
        waiting: dict[int, list[int]] = defaultdict(list)
        for index, call in enumerate(calls):
            if not self.batches[index]:
                for earlier in self.needs[index]:
                    if self._is_kernel(earlier) and calls[earlier].operands:
                        self.batches[index] |= self.batches[earlier]
            if call.op == "busy":
                waiting[call.stream].append(index)
            elif call.op == "launch" and index in self.useful and not call.only_moves:
                for busy in waiting.pop(call.stream, ()):
                    self.batches[busy] = self.batches[index]
