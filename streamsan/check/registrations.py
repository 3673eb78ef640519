"""Which ranges of pageable memory are registered, and the faults in registering and using them."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence

from streamsan.check.lifetimes import Lifetimes
from streamsan.check.model import Access, Faults
from streamsan.program.calls import Memory
from streamsan.program.model import Region


class Registrations:
    """Follows the registered ranges. A pin is the access that registered one."""

    def __init__(self, lifetimes: Lifetimes, faults: Faults) -> None:
        self._lifetimes, self._faults = lifetimes, faults
        self._pins: dict[int, list[Access]] = defaultdict(list)
        self._pins_of_pointer: dict[int, Sequence[Access]] = {}
        self._ended_by: dict[int, Access] = {}

    def pins(self, buffer: Region) -> Sequence[Access]:
        """The registrations that overlap a buffer, in address order."""
        pins = self._pins.get(buffer.allocation)
        return _overlapping(pins, buffer) if pins else ()

    def register(self, access: Access, memory: Memory) -> None:
        if memory is not Memory.PAGEABLE:
            problem = f"is {memory} memory, which cannot be registered"
            self._error(access, problem, "Remove the call: only pageable memory is registered.")
        elif not self._lifetimes.check_alive(access):
            return
        elif pins := self.pins(access.buffer):
            remedy = "Register the whole range once, or parts that do not overlap."
            self._error(access, "overlaps a range that is already registered", remedy, pins[0])
        else:
            insort(self._pins[access.buffer.allocation], access, key=_start)

    def unregister(self, access: Access) -> Access | None:
        """End a registration. Returns the access to its range, unless it fails or is freed."""
        pins = self.pins(access.buffer[:1])
        if not pins:
            remedy = "Remove the call, or register the range first."
            self._error(access, "is not registered", remedy)
            return None
        (pin,) = pins
        if pin.buffer.lo != access.buffer.lo:
            remedy = "Unregister the very slice that was registered."
            self._error(access, "is not where the registered range starts", remedy, pin)
            return None
        ranges = self._pins[pin.buffer.allocation]
        del ranges[bisect_left(ranges, pin.buffer.lo, key=_start)]
        access = access._replace(buffer=pin.buffer, pins=(pin.call,))
        self._ended_by[pin.call] = access
        return None if pin.buffer.allocation in self._lifetimes.freed else access

    def release(self, access: Access) -> None:
        problem = "{earlier} is released while it is still registered"
        for pin in self._pins.get(access.buffer.allocation, ()):
            self._faults.lifetime("registration", access, problem, "Unregister it first.", pin)

    def fetch_pointer(self, access: Access, memory: Memory) -> None:
        pinned = memory in (Memory.PINNED, Memory.MAPPED) or self.pins(access.buffer[:1])
        self._pins_of_pointer[access.buffer.lookup] = self.pins(access.buffer)
        if self._lifetimes.check_alive(access) and not pinned:
            problem = f"is {memory} memory, which has no mapping to look up"
            remedy = "Ask only for memory from cuda.host_alloc, or memory that is registered."
            self._faults.error("reach", access, problem, remedy)

    def use_on_gpu(self, access: Access, one_range: bool) -> Access | None:
        """Check the GPU's use of pageable memory, which `one_range` confines to one registration.

        Returns the access with its pins, or None if the memory or the device pointer is gone.
        """
        buffer = access.buffer
        fetched = self._pins_of_pointer.get(buffer.lookup) if buffer.alias else None
        pins = _overlapping(fetched, buffer) if fetched else self.pins(buffer)
        if not self._lifetimes.check_alive(access):
            return None
        if fetched and not self._check_pointer(access, [fetched[0], *pins]):
            return None
        if fetched and not pins:
            problem = "was not registered when its device pointer was fetched"
            remedy = "Register it first, and then call cuda.device_pointer."
            self._error(access, problem, remedy, fetched[0])
        elif not pins:
            remedy = "Register it first, or allocate it with cuda.host_alloc."
            self._faults.error(
                "reach", access, "is pageable memory, out of the GPU's reach", remedy
            )
        elif not _covers(pins[:1] if one_range else pins, buffer):
            remedy = "Register all of it with one call, or keep inside the range."
            self._error(access, "is only partly inside the registered range", remedy, pins[0])
        return access._replace(pins=tuple([pin.call for pin in pins]))

    def _check_pointer(self, access: Access, pins: list[Access]) -> bool:
        """Whether all the registrations that a device pointer came from still stand."""
        ends = [self._ended_by[pin.call] for pin in pins if pin.call in self._ended_by]
        if ends:
            problem = "the device pointer of {buffer} is used after its range was unregistered"
            remedy = "Unregister the range after the pointer's last use."
            if self.pins(access.buffer):
                remedy = "Call cuda.device_pointer again after the new registration."
            first = min(ends, key=lambda end: end.call)
            self._faults.lifetime("stale device pointer", access, problem, remedy, first)
        return not ends

    def _error(self, access: Access, problem: str, remedy: str, pin: Access | None = None) -> None:
        self._faults.error("registration", access, problem, remedy, pin)


def _start(pin: Access) -> int:
    return pin.buffer.lo


def _overlapping(pins: Sequence[Access], buffer: Region) -> Sequence[Access]:
    first = bisect_right(pins, buffer.lo, key=lambda pin: pin.buffer.hi)
    return pins[first : bisect_left(pins, buffer.hi, key=_start)]


def _covers(pins: Sequence[Access], buffer: Region) -> bool:
    reached = buffer.lo
    for pin in pins:
        if pin.buffer.lo <= reached:
            reached = pin.buffer.hi
    return reached >= buffer.hi
