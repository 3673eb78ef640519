"""What a real GPU did with a program."""

from typing import Any, NamedTuple

from lablib.errors import NotRecorded
from lablib.jobs import Job
from lablib.recordings.backend import obtain
from lablib.recordings.keys import identity, program_key
from lablib.recordings.request import Request
from lablib.samples import format_spread
from streamsan.program.calls import HOST_WAITS
from streamsan.program.model import Program, require_program
from streamsan.program.stamps import require_runnable
from streamsan.units import whole_number

DEFAULT_TRIALS = 100


class Timing(NamedTuple):
    """Milliseconds: when a call was made and returned, and when its work, if any, ran."""

    call: int
    made: float
    returned: float
    began: float | None = None
    ended: float | None = None


def _run_in_worker(program: Program, trials: int) -> dict[str, Any]:
    from lablib.live.runner import run_program

    return run_program(program, trials)


def run_request(program: Program, trials: int) -> Request:
    require_runnable(require_program(program))
    trials = whole_number(trials, "The number of trials", "1000")
    return Request(
        program.name,
        program_key(program),
        {"trials": trials},
        Job.of(_run_in_worker, {"program": program, "trials": trials}),
        identity(_run_in_worker),
        frozenset(call.row.feature for call in program.calls if call.row.feature),
    )


class Run:
    """`trials` is 0 without a GPU or a recorded result. A fault counts as one wrong trial."""

    def __init__(self, program: Program, trials: int = DEFAULT_TRIALS) -> None:
        self.program = program
        result = obtain(run_request(program, trials))
        data = result.value if result and not result.crash else {}
        self.name, self.key, self.source = result.name, result.key, result.source
        self.live = result.live
        self.fault: str | None = result.crash or data.get("fault")
        self.trials: int = 1 if self.fault else data.get("trials", 0)
        self.wrong: int = 1 if self.fault else data.get("wrong", 0)
        self.wrong_reads: dict[int, int] = dict(data.get("wrong_reads", []))
        """Wrong trials by the reading call's index; `len(program)` is the final content."""
        self.waited: dict[int, bool] = dict(data.get("waited", []))
        self.total_ms: list[float] = data.get("total_ms", [])
        self.timeline = [Timing(*row) for row in data.get("timeline", [])]
        self._failed_call: int | None = data.get("call")

    @property
    def always_right(self) -> bool:
        """Whether no trial was wrong. Without trials it raises, so that no assertion can pass."""
        if not self.trials:
            raise NotRecorded(
                f"{self.name} had no trials, since it is {self.source}.",
                "Run it on a machine with an NVIDIA GPU, or ask lablib.check(program).verdict, "
                "which needs none.",
            )
        return not self.wrong

    @property
    def headline(self) -> str:
        if self.fault:
            where = "" if self._failed_call is None else f" at line {self._line(self._failed_call)}"
            return f"Observed: the program stopped with {self.fault}{where}."
        if not self.trials:
            return f"Observed: {self.source}."
        return f"Observed: wrong in {self.wrong:,} of {self.trials:,} trials."

    def details(self) -> list[str]:
        """Which reads went wrong, which calls waited implicitly, and how long a trial took."""
        lines = []
        if wrong := sorted({self._line(i) for i in self.wrong_reads if i < len(self.program)}):
            lines.append(f"Wrong bytes were read on line {', '.join(map(str, wrong))}.")
        if len(self.program) in self.wrong_reads:
            lines.append("A buffer ended with the wrong bytes.")
        blocking = dict.fromkeys(
            f"{self.program.calls[index].row.cuda_name} on line {self._line(index)}"
            for index, waited in self.waited.items()
            if waited and self.program.calls[index].op not in HOST_WAITS
        )
        if blocking:
            lines.append(f"Waited for the GPU: {'; '.join(blocking)}.")
        if self.total_ms:
            lines.append(f"One trial: {format_spread(self.total_ms)}.")
        if self.trials:
            lines.append(f"[{self.source}]")
        return lines

    def _line(self, index: int) -> int:
        return self.program.calls[index].site.line

    def __repr__(self) -> str:
        return "\n  ".join([self.headline, *self.details()])
