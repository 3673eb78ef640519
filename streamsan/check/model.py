"""What the checker speaks of: accesses, faults, conflicts and verdicts."""

from enum import StrEnum
from typing import NamedTuple

from streamsan.program.listing import buffer_name
from streamsan.program.model import Program, Region


class Verdict(StrEnum):
    """What the checker concludes, worst first."""

    ERROR = "error"
    LIFETIME = "lifetime"
    RACE = "race"
    UNPROMISED = "unpromised"
    INCOMPLETE = "incomplete"
    SAFE = "safe"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class Access(NamedTuple):
    """One call's use of one buffer.

    `verb` is reads, writes, allocates, frees, registers, unregisters or maps. `staged` marks
    the pageable source of a copy, and `inlined` the pinned source of a small async upload.
    `pins` are the calls whose registrations the use relies on.
    """

    call: int
    verb: str
    buffer: Region
    staged: bool = False
    pins: tuple[int, ...] = ()
    inlined: bool = False


class Conflict(NamedTuple):
    """Two accesses that need an order, and have none."""

    verdict: Verdict
    first: Access
    second: Access

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.first, self.second


class Fault(NamedTuple):
    """A call that is wrong whatever the timing. `earlier` is the access that makes it so, if any.

    In `problem` and `remedy`, `{buffer}` and `{earlier}` stand for the two accesses' buffers.
    """

    verdict: Verdict
    situation: str
    access: Access
    problem: str
    remedy: str
    earlier: Access | None = None

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (self.earlier, self.access) if self.earlier else (self.access,)

    def with_names(self, program: Program) -> "Fault":
        """The same fault, with the buffers' names filled in."""
        buffers = [buffer_name(program, access.buffer) for access in self.accesses]
        names = {"earlier": buffers[0], "buffer": buffers[-1]}
        allocations = {access.buffer.allocation for access in self.accesses}
        if len(allocations) > 1 and buffers[0] == buffers[-1]:
            names["earlier"] = f"another {buffers[0]}"
        return self._replace(
            problem=self.problem.format_map(names), remedy=self.remedy.format_map(names)
        )


class Faults(list[Fault]):
    def error(
        self,
        situation: str,
        access: Access,
        problem: str,
        remedy: str,
        earlier: Access | None = None,
    ) -> None:
        """Add an error. `problem` is a sentence about the buffer, without its subject."""
        self.append(Fault(Verdict.ERROR, situation, access, "{buffer} " + problem, remedy, earlier))

    def lifetime(
        self, situation: str, access: Access, problem: str, remedy: str, earlier: Access | None
    ) -> None:
        """Add a use of memory outside its life. `problem` is a whole sentence."""
        self.append(Fault(Verdict.LIFETIME, situation, access, problem, remedy, earlier))
