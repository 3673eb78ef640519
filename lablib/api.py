"""`lablib.check`, `play` and `run`: the checker's and the runner's answers, with their pictures.

The drawing code is loaded only when a notebook asks for a picture.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lablib.errors import BadType
from lablib.recordings.experiments import Experiment
from lablib.recordings.runs import DEFAULT_TRIALS, Run
from streamsan.check.report import Report
from streamsan.program.model import Program
from streamsan.torch_versions import NO_TORCH
from streamsan.trace.gaps import NoTorch

if TYPE_CHECKING:
    from lablib.views.picture import Picture


class Checked(Report):
    """A report that heeds comments and, in a notebook, also draws the program's order."""

    def __init__(self, program: Program) -> None:
        super().__init__(program, accepts_comments=True)

    @property
    def picture(self) -> "Picture":
        from lablib.views.order import order

        return order(self)

    @property
    def lacks_torch(self) -> bool:
        return not self.findings and any(isinstance(gap, NoTorch) for gap in self.program.gaps)

    def __repr__(self) -> str:
        return f"No verdict. {NO_TORCH}" if self.lacks_torch else super().__repr__()

    def _ipython_display_(self) -> None:
        _display(self, None if self.lacks_torch else self.picture)


class Player:
    """A program as a game. Its output needs no kernel, and is a picture where no script may run."""

    def __init__(self, report: Checked) -> None:
        self.report = report

    def __repr__(self) -> str:
        if self.report.lacks_torch:
            return f"Nothing to play. {NO_TORCH}"
        if not self.report.game.steps:
            gaps = self.report.program.gaps
            why = gaps[0].reason if gaps else "The program queues no work, and touches no memory."
            return f"Nothing to play. {why}"
        return f"The player for {self.report.program.name}. Show it in a notebook to play."

    def _ipython_display_(self) -> None:
        from lablib.views.picture import bundle, display_bundle, show
        from streamsan.play.element import element, script

        if self.report.lacks_torch or not self.report.game.steps:
            show(repr(self))
            return
        data, metadata = bundle("", self.report.picture)
        data["text/html"] = element(self.report.game, data["text/html"]) + script()
        display_bundle((data, metadata))


class Observed(Run):
    """A run that shows what is promised beside what was observed, and its timeline or order."""

    @cached_property
    def promised(self) -> Checked:
        return Checked(self.program)

    @property
    def picture(self) -> "Picture":
        from lablib.views.timeline import timeline

        return timeline(self)

    def __repr__(self) -> str:
        return f"{self.promised.headline}\n{super().__repr__()}"

    def _ipython_display_(self) -> None:
        _display(self, self.picture)


def _display(answer: Any, picture: "Picture | None") -> None:
    from lablib.views.picture import show

    show(repr(answer), picture)


def check(program: Program) -> Checked:
    """What CUDA promises about a program. Needs no GPU, and does not raise on a faulty one."""
    return Checked(program)


def play(program: Program) -> Player:
    """Be the GPU: choose the order of a program's steps, and win by causing a wrong read."""
    return Player(Checked(program.program if isinstance(program, Report | Run) else program))


def run(program: Program, trials: int = DEFAULT_TRIALS) -> Observed:
    """What a real GPU does with a program: measured now, or found in a recording."""
    return Observed(program, trials)


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Program:
    """Run a function of CuPy or PyTorch code without a GPU, and give its program for `check`.

    The CPU does the computing. What the function returns is the program's `value`, with device
    arrays as NumPy arrays. An exception that the function raises is raised here.
    """
    from streamsan.trace.run import trace_function

    if not callable(function):
        raise BadType(
            f"lablib.trace takes a function, not {type(function).__name__}.",
            "Write lablib.trace(f, 1), not lablib.trace(f(1)).",
        )
    if isinstance(function, Experiment):
        function = vars(function)["__wrapped__"]
    outcome = trace_function(function, args, kwargs)
    if outcome.own_error:
        raise outcome.own_error
    return outcome.program
