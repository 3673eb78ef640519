"""`Program`. Other packages import it from here, together with its parts."""

import linecache
from bisect import bisect_right
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from streamsan.errors import BadType
from streamsan.program.export import to_cuda
from streamsan.program.listing import listing
from streamsan.program.origin import Origin, Retrace
from streamsan.program.parts import (
    DEFAULT_STREAM,
    Allocation,
    Call,
    CallList,
    Drop,
    Failure,
    Gap,
    Layout,
    Lease,
    Region,
    Site,
    Stop,
    StreamInfo,
    left_registered,
)

__all__ = [
    "DEFAULT_STREAM",
    "Allocation",
    "Call",
    "Drop",
    "Failure",
    "Gap",
    "Layout",
    "Lease",
    "Program",
    "Region",
    "Site",
    "Stop",
    "StreamInfo",
    "left_registered",
    "require_program",
]


@dataclass(frozen=True, repr=False)
class Program(CallList):
    """What a `@lablib.program` function returns: a list of calls. It runs nothing by itself."""

    origin: Origin | None = field(default=None, compare=False)
    """How to build it again, which is how a fix is checked. It stays in this process."""
    value: Any = field(default=None, compare=False)
    """What a traced function returned, with device arrays as NumPy arrays."""
    retrace: Retrace | None = field(default=None, compare=False)
    """For a traced program, what `origin` is for any other."""
    runs_once: str = field(default="", compare=False)
    """Why its code is not run again, if it is not. This completes "the code ..."."""
    made_up: "Site | None" = field(default=None, compare=False)
    """The first kernel that could not be run, and whose made-up values the CPU has got."""
    slowest: "Program | None" = field(default=None, compare=False)
    """If its code polls, the run that was told "not yet" for longest and still came to its end."""
    cells: tuple[str, ...] = field(default=(), compare=False)
    """For a notebook, the file names that stand for its cells, in the order in which they ran."""
    tests: tuple[tuple[int, str], ...] = field(default=(), compare=False)
    """For a test suite, the first call of each test, with the test's name."""
    checked_from: int = field(default=0, compare=False)
    """The faults that are complete before this call have been reported already."""

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "origin": None, "retrace": None, "slowest": None}

    def __repr__(self) -> str:
        return listing(self)

    def test_of(self, call: int) -> str | None:
        """The test during which a call was made, if the program is a suite's."""
        begun = bisect_right(self.tests, call, key=itemgetter(0))
        return self.tests[begun - 1][1] if begun else None

    def text(self, file: str) -> str:
        """The source of a file or a notebook's cell, as it was run if that was kept."""
        texts = self.retrace or self.origin
        return texts.text(file) if texts else "".join(linecache.getlines(file))

    def to_cuda(self, trials: int = 1000) -> str:
        """The program as a CUDA C++ file that prints how many of `trials` trials read wrong."""
        return to_cuda(self, trials)


def require_program(value: object) -> Program:
    """Return `value` if it is a program of known calls, and otherwise say how to get one."""
    if isinstance(value, Program):
        value.require_known_calls()
        return value
    if callable(value):
        name = getattr(value, "__name__", "function")
        remedy = f"Call it: {name}()."
        if not hasattr(value, "to_cuda"):
            remedy = (
                f"If it is CuPy or PyTorch code, pass lablib.trace({name}), with any arguments "
                f"after {name}. If it takes `cuda`, put @lablib.program above it, and call it: "
                f"{name}()."
            )
        raise BadType(f"{name} is a function, not a program.", remedy)
    raise BadType(
        f"Expected a program, not {type(value).__name__}.",
        "Call a function that has @lablib.program above it.",
    )
