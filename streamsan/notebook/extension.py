"""`%load_ext streamsan`: one trace that lasts from cell to cell, and reports under each."""

import linecache
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

from streamsan.check.findings import Finding
from streamsan.check.report import Report, made_up_note
from streamsan.check.traced import both_lines, wrapped
from streamsan.errors import BadType, LabError
from streamsan.notebook.cells import Cells
from streamsan.notebook.history import Cell, History
from streamsan.play.element import element, script
from streamsan.play.page import in_words
from streamsan.play.text import as_html
from streamsan.program.model import Gap, Program
from streamsan.program.origin import Retrace
from streamsan.trace import hooks, host, unfreed, unknowns
from streamsan.trace.current import DEFAULTS, only_trace
from streamsan.trace.gaps import NotFollowed
from streamsan.trace.limits import Limits, enforced, limits
from streamsan.trace.log import Log
from streamsan.trace.one_run import NOWHERE, on_host, own_lines
from streamsan.trace.outside import Outside
from streamsan.trace.polls import Polls
from streamsan.trace.session import Session
from streamsan.trace.snapshots import Journal
from streamsan.trace.user_code import UserCode

LOADED = """\
From here on, CuPy and PyTorch run on the CPU, and streamsan checks each cell. No GPU is used.
The values that you see come from the CPU, in program order, so a faulty cell may print right ones.
Times mean nothing, and your own kernels are not run. To end this, run %unload_ext streamsan."""
_WHILE_LOADED = "The cells are being checked. Run %unload_ext streamsan first."
_UNTRIED_POLL = (
    'This poll was told "done". What follows "not yet" was not tried, because a cell is never run '
    "again. lablib check tries both."
)


class Extension(ExitStack):
    """Is at work from its making until it is closed."""

    def __init__(self, shell: Any) -> None:
        super().__init__()
        self._shell, self._polls, self._journal = shell, Polls(), Journal()
        self._user = UserCode(set(), {})
        self._log = Log("notebook", self._user.has_file, self._polls.answer, sys._getframe())
        self._outside = Outside(self._log, may_act=True)
        self._history, self._depth = History(), 0
        self._cell = self._history.cell(None, "")
        self._reported_calls, self._reported_gaps = 0, set[Gap]()
        with ExitStack() as set_up:
            set_up.enter_context(only_trace(_WHILE_LOADED))
            self._session = set_up.enter_context(Session(self._log, self._user))
            self._install(self._session)
            self.push(set_up.pop_all())

    def _install(self, session: Session) -> None:
        shell = self._shell
        session.install(self._outside, DEFAULTS, self._journal)
        try:
            session.instrumenter.instrument(shell.user_ns)
        except BadType as error:
            raise UsageError(
                f"{error.cause} Restart the kernel, and run %load_ext streamsan first."
            ) from None
        self._cells = Cells(shell, session)
        self._run_code, self._show_traceback = shell.run_code, shell.showtraceback
        session.set(shell, "run_code", self._run_statement)
        session.set(shell, "showtraceback", self._show_own_lines)
        for event, callback in {"pre_run_cell": self._begin, "post_run_cell": self._end}.items():
            shell.events.register(event, callback)
            session.callback(shell.events.unregister, event, callback)
        session.enter_context(self._outside.guard)
        self._between_cells = session.enter_context(ExitStack())
        self._between_cells.enter_context(self._outside.guard.looking_away())

    def _begin(self, info: Any) -> None:
        if not self._depth:
            linecache.checkcache()  # A module may have been edited.
            self._cells.text = info.raw_cell
            self._cell = self._history.cell(getattr(info, "cell_id", None), info.raw_cell)

    async def _run_statement(self, *args: Any, **kwargs: Any) -> Any:
        """A magic may run a whole cell within a statement."""
        with ExitStack() as stack:
            if not self._depth:
                self._log.sites.top = sys._getframe()
                stack.enter_context(self._watched())
            self._depth += 1
            try:
                return await self._run_code(*args, **kwargs)
            finally:
                self._depth -= 1

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """A cell can be interrupted, so it has a limit of time only if the user has set one."""
        seconds = math.inf if limits.seconds == Limits.seconds else limits.seconds
        self._session.apply(limits)
        self._between_cells.close()
        try:
            with enforced(replace(limits, seconds=seconds)):
                yield
        finally:
            if not self._log.finished:
                self._between_cells.enter_context(self._outside.guard.looking_away())

    def _show_own_lines(self, *args: Any, **options: Any) -> None:
        """Leaves the tracer out of a traceback. Where the tracer stops a cell, it says why."""
        error = sys.exception()
        if isinstance(error, NotFollowed):
            return
        if error and not args and own_lines(error, self._user.has_file, set()).__traceback__:
            args, options = ((type(error), error, error.__traceback__),), options | {"tb_offset": 0}
        self._show_traceback(*args, **options)

    def _end(self, result: object = None) -> None:
        """Reports what the cell has added. What ran between the cells counts as a part of it."""
        if self._depth or self._log.finished:
            return
        self._cell.calls = range(self._reported_calls, len(self._log.calls))
        self._reported_calls = self._cell.calls.stop
        program = self._program()
        if made_up := self._log.made_up:
            self._log.made_up = None  # So that each cell which looks at such values says so.
            print(made_up_note(made_up))
        if not (self._cell.calls or program.gaps):
            return
        report = self._report(program)
        self._history.note_finding(a.call for each in report.findings for a in each.accesses)
        if report.findings or report.gaps or report.accepted:
            display(_output(report), raw=True)

    def _report(self, program: Program) -> Report:
        """A fault that depends on where the later cells lie is only mentioned."""
        cell, history = self._cell, self._history

        def without(cells: list[Cell]) -> Report:
            return Report(history.program_of(cell, program, cells), accepts_comments=True)

        later = history.later_than(cell)
        if_below = without(later)
        if_above = without([each for each in later if each.had_finding]) if later else if_below
        if if_below.findings and not if_above.findings:
            print(_depends_on_place("below", if_below.findings[0]))
            return if_above
        for finding in if_above.findings if not (if_below.findings or cell.had_finding) else ():
            if len({access.buffer.allocation for access in finding.accesses}) == 1:
                print(_depends_on_place("above", finding))
                break
        return if_below

    def _program(self) -> Program:
        """The whole trace so far, with this cell's gaps, and any others that are new."""
        program = self._log.program()
        gaps = [*program.gaps, *self._session.gaps(program, NOWHERE)]
        gaps += [Gap(_UNTRIED_POLL, site) for site in self._polls.open]
        gaps = [gap for gap in gaps if gap not in self._reported_gaps]
        for of_this_cell in self._log.gaps, self._user.unseen, self._polls.open:
            of_this_cell.clear()
        lasting = [*self._log.program().gaps, *self._session.gaps(program, NOWHERE)] if gaps else []
        self._reported_gaps.update(lasting)
        return replace(
            program,
            gaps=tuple(gaps),
            cells=tuple(self._user.cells),
            made_up=None,
            runs_once="is in a cell, which nobody but you may run",
            retrace=Retrace(_never_again, lambda _, wanted: self._journal.values(wanted), 0, {}),
        )

    def unload(self) -> str:
        """Puts everything back, and says what has become of the stand-ins in the variables."""
        self._depth = 0
        self._end()
        variables = self._shell.user_ns
        unfreed.hand_over(self._log, variables)
        self._log.finish()
        gone = []
        for name, value in list(variables.items()):
            if hooks.is_stand_in(value) or unknowns.is_wrapped(value):
                variables[name], _ = unknowns.looked_at(on_host, value)
                if variables[name] is value and not name.startswith("_"):
                    gone.append(name)
        stand_ins = {name: variables[name] for name in gone}
        self.close()
        self._outside.finish()
        gone = [name for name, value in stand_ins.items() if variables.get(name) is value]
        for name in gone:
            del variables[name]
        said = "The cells are no longer checked. Their arrays and tensors are now the CPU's own."
        return said + (f" Import or make these again: {', '.join(gone)}." if gone else "")


def _depends_on_place(side: str, finding: Finding) -> str:
    sites = [finding.program.calls[access.call].site for access in finding.accesses]
    return wrapped(
        f"Some cells first ran after this one. If they lie {side} it, Run All gives the verdict "
        f"{finding.verdict}: {finding.problem} ({both_lines(sites)}). To find out, restart the "
        "kernel and run all cells."
    )


def _never_again(edited: object) -> Program:
    raise AssertionError("A program that runs once is never traced again.")


def _output(report: Report) -> dict[str, str]:
    """The report, and under it the player of its worst finding."""
    text = repr(report)
    tone = "wrong" if report.findings else "neutral"
    html = as_html(text, tone)
    if report.findings and report.game.steps:
        html += element(report.game, in_words(report.game)) + script()
    return {"text/plain": text, "text/html": html}


_loaded: list[Extension] = []


def load(shell: Any) -> None:
    if host.log.is_whole_process:  # lablib check is running this notebook, and checks it already.
        return
    try:
        _loaded.append(Extension(shell))
    except LabError as error:
        raise UsageError(str(error)) from None
    print(LOADED)


def unload() -> None:
    if _loaded:
        print(_loaded.pop().unload())
