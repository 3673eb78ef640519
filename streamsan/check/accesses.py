"""What each call accesses, and which row of the rule table applies to it."""

from collections.abc import Container, Sequence

from streamsan.check import arguments
from streamsan.check.lifetimes import Lifetimes
from streamsan.check.model import Access, Faults
from streamsan.check.registrations import Registrations
from streamsan.check.rules import SMALL_UPLOAD
from streamsan.program.calls import Action, CallType, Memory
from streamsan.program.model import DEFAULT_STREAM, Allocation, Call, Region

# Python 3.11 is slow to look up the members of an enum, and every access asks for these.
_DEVICE, _PAGEABLE = Memory.DEVICE, Memory.PAGEABLE


def wait_situation(call: Call) -> str:
    """The name of the rule for a call by which the CPU waits."""
    row = call.row
    if row.waits_for == "stream" and call.stream == DEFAULT_STREAM:
        return f"{row.rule}, default stream"
    return row.rule or ""


class AccessAnalysis:
    """Finds the accesses and faults of each call. It is given the calls in program order.

    `situations[i]` names the rule that applies to call `i`, or is "". A kernel or a fill that
    uses only `settled` allocations is passed over.
    """

    def __init__(self, allocations: Sequence[Allocation], settled: Container[int]) -> None:
        self.situations: list[str] = []
        self.faults = Faults()
        self._allocations, self._settled = allocations, settled
        self._lifetimes = Lifetimes(allocations, self.faults)
        self._registrations = Registrations(self._lifetimes, self.faults)
        self._recorded: set[int] = set()
        self._accesses: list[Access] = []

    def add(self, call: Call) -> list[Access]:
        """The call's accesses to memory that is still allocated."""
        self._accesses = []
        row = call.row
        situation = self._visit(len(self.situations), call, row)
        self.situations.append(situation or row.rule or "")
        return self._accesses

    def _has_only_settled(self, call: Call) -> bool:
        for buffer in call.reads + call.writes + call.workspace:
            if buffer.allocation not in self._settled:
                return False
        return True

    def _visit(self, index: int, call: Call, row: CallType) -> str | None:
        """Note what a call does, and return its situation where that depends on its arguments."""
        action = row.action
        if action is Action.WAIT:
            if not row.queued:
                return wait_situation(call)
            if call.stream == DEFAULT_STREAM and call.event not in self._recorded:
                return "unrecorded event"
            return None
        if action is Action.COPY:
            return f"{row.rule}, {self._copy(index, call, row)}"
        if action is Action.HOST_CODE:
            for access in _reads_and_writes(index, call):
                self._use(access)
                arguments.check_cpu_reach(self.faults, access, self._memory(access.buffer))
        elif action is Action.KERNEL or action is Action.FILL:
            if not self._has_only_settled(call):
                for access in _reads_and_writes(index, call):
                    self._use_on_gpu(access, one_range=action is Action.FILL)
            if action is Action.FILL and not row.takes_stream:
                on_device = self._memory(call.writes[0]) is _DEVICE
                return f"{row.rule}, {'device' if on_device else 'pinned'}"
        elif action is Action.RECORD:
            self._recorded.add(call.event)
        elif action is not Action.CREATE:
            return self._manage(Access(index, action.value, call.subject), call, row)
        return None

    def _manage(self, access: Access, call: Call, row: CallType) -> str | None:
        """Note a call that allocates, frees, registers, unregisters or maps its target."""
        allocation = self._allocations[access.buffer.allocation]
        if row.needs_host_pointer:
            arguments.check_host_pointer(self.faults, access, f"cuda.{call.op}")
        match row.action:
            case Action.ALLOCATE:
                self._note(access if row.queued else None)
            case Action.FREE:
                if freed := self._lifetimes.free(access, call.op):
                    # A library that frees for itself relies on the driver's wait.
                    self._note(None if call.hidden else freed)
                    self._registrations.release(access)
                if allocation.pooled and allocation.memory in row.memory and not row.queued:
                    return f"{row.rule}, from cudaMallocAsync"
            case Action.REGISTER:
                self._registrations.register(access, allocation.memory)
            case Action.UNREGISTER:
                self._note(self._registrations.unregister(access))
            case Action.MAP:
                self._registrations.fetch_pointer(access, allocation.memory)
            case _:
                raise NotImplementedError(f"The checker cannot follow a call that {row.action}.")
        return None

    def _copy(self, index: int, call: Call, row: CallType) -> str:
        """Note both ends of a copy, and return its route."""
        (read,), (written,) = call.reads, call.writes
        from_device = self._memory(read) is _DEVICE
        to_device = self._memory(written) is _DEVICE
        inlined = to_device and not from_device and len(read) <= SMALL_UPLOAD and row.takes_stream
        source = Access(index, "reads", read, inlined=inlined)
        target = Access(index, "writes", written)
        declared = ("", "") if call.kind == "default" else call.kind.split("_to_")
        opposite_kind = "device_to_host" if to_device else "host_to_device"
        swapped = from_device != to_device and call.kind == opposite_kind
        ends = (
            self._copy_end(source, declared[0], swapped),
            self._copy_end(target, declared[1], swapped),
        )
        arguments.check_ends_apart(self.faults, source, target)
        has_host_end = not (from_device and to_device)
        if ends == ("device", "device") and has_host_end and not row.takes_stream:
            return "device to device, one end mapped"
        return " to ".join(ends) if "device" in ends else "host to host"

    def _copy_end(self, access: Access, declared: str, swapped: bool) -> str:
        """Note one end of a copy, and return how it counts: device, pinned or pageable."""
        buffer, memory = access.buffer, self._memory(access.buffer)
        registered = memory is _PAGEABLE and bool(self._registrations.pins(buffer))
        if memory is _PAGEABLE and not registered and not buffer.alias:
            self._use(access._replace(staged=access.verb == "reads", inlined=False))
            end = "pageable"
        else:
            self._use_on_gpu(access, one_range=True)
            on_device = memory is _DEVICE or (buffer.alias and declared == "device")
            end = "device" if on_device else "pinned"
        if declared:
            arguments.check_kind(
                self.faults, access, "registered" if registered else memory, declared, swapped
            )
        return end

    def _use_on_gpu(self, access: Access, one_range: bool) -> None:
        if self._memory(access.buffer) is _PAGEABLE:
            self._note(self._registrations.use_on_gpu(access, one_range))
        else:
            self._use(access)

    def _use(self, access: Access) -> None:
        if self._lifetimes.check_alive(access):
            self._accesses.append(access)

    def _note(self, access: Access | None) -> None:
        if access:
            self._accesses.append(access)

    def _memory(self, buffer: Region) -> Memory:
        return self._allocations[buffer.allocation].memory


def _reads_and_writes(index: int, call: Call) -> list[Access]:
    reads = [Access(index, "reads", buffer) for buffer in call.reads]
    return reads + [Access(index, "writes", buffer) for buffer in call.writes + call.workspace]
