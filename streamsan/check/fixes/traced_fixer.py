"""The fixer for traced code. A try runs the user's code again, so its time is limited."""

from collections.abc import Mapping
from time import monotonic

from streamsan.check.fixes.fixer import Fix, Fixer
from streamsan.check.model import Conflict, Fault
from streamsan.check.traced import advice, in_cuda_words
from streamsan.program.model import Program
from streamsan.program.origin import Edited

SECONDS = 10.0
"""The time after which a report begins no more runs."""


class TracedFixer(Fixer):
    _seconds_spent = 0.0
    _deadline = 0.0

    def checked_fix(self, item: Fault | Conflict) -> Fix | None:
        began = monotonic()
        self._deadline = began + SECONDS - self._seconds_spent
        try:
            return super().checked_fix(item)
        finally:
            self._seconds_spent += monotonic() - began

    def advice(self, item: Fault | Conflict) -> str:
        if isinstance(item, Fault):
            return in_cuda_words(self._program, item.remedy)
        return advice(self._program, item)

    def _run(self, edited: Mapping[str, Edited]) -> Program:
        assert self._program.retrace
        program: Program = self._program.retrace.run(edited)
        return program

    def _is_out_of_time(self) -> bool:
        assert self._program.retrace
        return monotonic() + self._program.retrace.seconds > self._deadline
