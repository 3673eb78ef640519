"""Which allocations have been freed, and the faults in freeing and in using them afterwards."""

from collections.abc import Sequence

from streamsan.check.model import Access, Faults
from streamsan.program.calls import FREED_BY, Memory
from streamsan.program.model import Allocation, Region


class Lifetimes:
    def __init__(self, allocations: Sequence[Allocation], faults: Faults) -> None:
        self._allocations, self._faults = allocations, faults
        self.freed: dict[int, Access] = {}

    def check_alive(self, access: Access) -> bool:
        """Whether the buffer is still allocated. If it is not, that is a fault."""
        freed = self.freed.get(access.buffer.allocation)
        if freed is None:
            return True
        remedy = "Free it after its last use."
        if access.verb == "registers":
            remedy = "Register it, use it and unregister it, all before it is released."
        elif (
            access.verb == "maps"
            and self._allocations[freed.buffer.allocation].memory is Memory.DEVICE
        ):
            remedy = "Remove the call: device memory has no mapping to look up."
        problem = "{buffer} has already been freed"
        self._faults.lifetime("use after free", access, problem, remedy, freed)
        return False

    def free(self, access: Access, op: str) -> Access | None:
        """Free a buffer. Returns the access to its whole allocation, or None if the call fails."""
        number = access.buffer.allocation
        memory, size = self._allocations[number].memory, self._allocations[number].size
        if number in self.freed:
            problem, remedy = "is freed twice", "Remove one of the two calls."
        elif op not in FREED_BY[memory]:
            problem = f"is {memory} memory, which cuda.{op} cannot free"
            remedy = f"Use cuda.{FREED_BY[memory][0]}."
        elif access.buffer.lo:
            problem, remedy = "is not the start of its allocation", "Free the whole buffer."
        else:
            self.freed[number] = access._replace(buffer=Region(number, 0, size))
            return self.freed[number]
        self._faults.error("allocators", access, problem, remedy, self.freed.get(number))
        return None
