"""The errors of a call that is given the wrong pointer, or the wrong kind of copy."""

from streamsan.check.model import Access, Faults
from streamsan.program.calls import Memory


def check_host_pointer(faults: Faults, access: Access, user: str) -> None:
    if access.buffer.alias:
        problem = f"is given by its device pointer, but {user} needs the host pointer"
        remedy = "Pass the buffer itself, not the result of cuda.device_pointer."
        faults.error("host pointer", access, problem, remedy)


def check_cpu_reach(faults: Faults, access: Access, memory: Memory) -> None:
    if memory is Memory.PAGEABLE:
        check_host_pointer(faults, access, "the CPU")
    elif memory is Memory.DEVICE:
        remedy = "Go through a host buffer, with cuda.memcpy."
        faults.error("reach", access, "is device memory, out of the CPU's reach", remedy)


def check_ends_apart(faults: Faults, source: Access, target: Access) -> None:
    if source.buffer.overlaps(target.buffer):
        problem, remedy = "overlaps the copy's own source", "Copy through a second buffer."
        faults.error("copy arguments", target, problem, remedy, source)


def check_kind(faults: Faults, access: Access, actual: str, declared: str, swapped: bool) -> None:
    """Check one end of a copy, which is `actual` memory, against what the kind has `declared`.

    `swapped` says that the kind is that of a copy in the opposite direction.
    """
    if declared == "host" and actual in (Memory.PAGEABLE, "registered"):
        check_host_pointer(faults, access, "the host end of a copy")
    if declared == "device" and access.buffer.alias:
        return
    if (declared == "device") != (actual == Memory.DEVICE):
        remedy = 'Leave the kind at "default", and the pointers decide.'
        if swapped:
            remedy += " This kind runs the other way; a copy takes its destination first."
        elif actual not in (Memory.DEVICE, Memory.PAGEABLE):
            remedy += " To keep the kind, pass cuda.device_pointer({buffer})."
        problem = f"is {actual} memory, which contradicts the copy's kind"
        faults.error("copy arguments", access, problem, remedy)
