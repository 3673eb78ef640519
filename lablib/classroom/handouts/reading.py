"""A lab run from the recordings, never live. Its kernel hands back what each cell showed."""

import ast
import base64
import functools
import inspect
import linecache
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.figure

from lablib.api import Checked, Observed, Player, run
from lablib.classroom.cells import BrokenLab, Cell
from lablib.classroom.course import Lab
from lablib.classroom.exercises import Exercise
from lablib.classroom.handouts import code, prose
from lablib.classroom.handouts.figures import Figure, plotted, printed
from lablib.classroom.observer import Observer
from lablib.classroom.predictions import Question, Reveal
from lablib.classroom.statements import statements
from lablib.errors import LabError
from lablib.recordings import lookup
from lablib.views.explorer import Explorer
from lablib.views.order import order
from lablib.views.picture import Picture
from lablib.views.timeline import lane_names, working_streams
from streamsan.check.report import Report
from streamsan.play.data import lane_name, lanes_of
from streamsan.program.model import Program


class Answer(NamedTuple):
    """`heading` tells a measurement from the checker's verdict. `asked_as` is its name in code."""

    question: str
    options: list[str]
    answer: str | None
    heading: str
    evidence: str
    source: str
    why: str
    asked_as: set[str]


class Timeline(NamedTuple):
    call: str
    program: Program
    lanes: list[str]
    promised: str
    observed: str
    figure: Figure


class Played(NamedTuple):
    """A player's program. `moves` is the length of a losing order, or 0 if there is none."""

    name: str
    listings: list[code.Listing]
    lanes: list[str]
    moves: int


@dataclass(eq=False)
class Shown:
    """`section` is its heading, or the last one above. Questions and answers go by their names.

    `ran` names its experiments. `wanted` has the picture of each exercise's wanted overlap.
    """

    cell: Cell
    section: str = ""
    is_on_main_path: bool = True
    files: prose.Files | None = None
    questions: list[str] = field(default_factory=list)
    answers: dict[str, Answer] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    timeline: Timeline | None = None
    played: Played | None = None
    ran: set[str] = field(default_factory=set)
    wanted: dict[str, Figure] = field(default_factory=dict)

    @property
    def body(self) -> list[prose.Block]:
        """A Markdown cell's prose, without the heading that it begins with."""
        found = self.blocks(self.cell.source)
        return found[1:] if found and found[0]["kind"] == "heading" else found

    def blocks(self, markdown: str) -> list[prose.Block]:
        try:
            return prose.blocks(markdown, self.files)
        except LabError as error:
            raise BrokenLab(f"{self.cell.place}: {error.cause}", error.remedy) from None


def read(lab: Lab) -> list[Shown]:
    """Every cell is run, but those tagged `no-handout` are left out."""
    from lablib.classroom.kernel import kernel_for  # It is slow to load, and kernels import us.

    cells, found, section = lab.cells, list[Shown](), ""
    on_main_path = len(lab.main_path)
    with kernel_for(lab, lookup.look_up) as kernel:
        kernel.call(_forget_matplotlibrc)
        for cell, saved in zip(cells, lab.notebook.cells, strict=True):
            shown = Shown(cell)
            if cell.type == "code":
                kernel.run(cell)
                shown = kernel.call(_collect, cell)
            shown.section, shown.is_on_main_path = section, len(found) < on_main_path
            blocks = prose.blocks(cell.source) if cell.type == "markdown" else []
            for block in blocks:
                if block["kind"] == "heading":
                    section = prose.plain(block["spans"])
                    if block is blocks[0]:
                        shown.section = section
            shown.files = functools.partial(_image, lab.path.parent, saved.get("attachments", {}))
            found.append(shown)
    return [shown for shown in found if "no-handout" not in shown.cell.tags]


def _forget_matplotlibrc(_: Observer) -> None:
    """Reset matplotlib's settings, so that the user's own do not change the PDFs."""
    matplotlib.rcdefaults()


def _image(folder: Path, attachments: Any, address: str) -> bytes:
    name = urllib.parse.unquote(address)
    if not name.startswith("attachment:"):
        return (folder / name).read_bytes()
    content, *_ = attachments[name.removeprefix("attachment:")].values()
    return str(content).encode() if "<svg" in content else base64.b64decode(content)


def _collect(observer: Observer, cell: Cell) -> Shown:
    """What the cell showed and ran. It is called in the kernel, after each code cell."""
    values, requests, shown = observer.take_shown(), observer.take_requests(), Shown(cell)
    if "no-handout" in cell.tags:
        return shown
    named = dict(_named(cell, observer.shell.user_ns))
    for value in {id(value): value for value in values}.values():  # pyplot shows a figure twice.
        if isinstance(value, Question):
            shown.questions.append(value.name)
        elif isinstance(value, Reveal):
            shown.answers[value.question.name] = _answer(value, named)
        elif isinstance(value, Player):
            shown.played = _played(value.report, cell)
        shown.figures += _figures(value)
    if "timeline" in cell.tags:
        programs = [*values, *(request.program for request in requests)]
        shown.timeline = _timeline(cell, programs, shown.figures)
    shown.ran = {request.name for request in requests if request.program is None}
    if "exercise" in cell.tags:
        for name, value in named.items():
            if isinstance(value, Exercise) and (picture := value.wanted()):
                shown.wanted[name.rpartition(".")[2]] = printed(picture)
    return shown


def _named(cell: Cell, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each name or dotted name in the cell, with its value."""
    for node in (node for statement in cell.statements for node in ast.walk(statement.node)):
        if isinstance(node, ast.Name | ast.Attribute):
            first, *parts = ast.unparse(node).split(".")
            value = scope.get(first)
            for part in parts:
                value = inspect.getattr_static(value, part, None)
            yield ast.unparse(node), value


def _answer(reveal: Reveal, named: dict[str, Any]) -> Answer:
    asked = reveal.question
    heading = "Promised" if isinstance(reveal.result, Program | Report) else reveal.heading
    outcome = reveal.answer, heading, str(reveal.evidence), reveal.source, reveal.why
    names = {name for name, value in named.items() if value is asked}
    return Answer(asked.text, list(asked.options), *outcome, names)


def _played(report: Report, cell: Cell) -> Played:
    """Its name has the arguments that the cell gives it, since they may decide what it does."""
    game = report.game
    name = code.first_call(cell.source, report.program.name).removesuffix("()")
    used: dict[str, set[int]] = {}
    for step in game.steps:
        used.setdefault(step.site.file, set()).add(step.site.line)
    listings = [_code_around(file, lines) for file, lines in used.items()]
    lanes = [lane_name(game, lane) for lane in lanes_of(game.steps)]
    moves = len(game.story[0]) if game.losing_order else 0
    return Played(name, list(filter(None, listings)), lanes, moves)


def _code_around(file: str, lines: set[int]) -> code.Listing:
    """The statements of a cell or a module that hold these lines."""
    source = "".join(linecache.getlines(file))
    own = [each for each in statements(source) if any(n - 1 in each.lines for n in lines)]
    return code.brief(source, own)


def _figures(value: Any) -> Iterator[Figure]:
    if isinstance(value, Picture):
        yield printed(value)
    elif isinstance(value, Player) and value.report.findings:
        yield printed(value.report.picture)
    elif isinstance(value, Checked | Observed):
        yield printed(value.picture)
    elif isinstance(value, Reveal) and isinstance(value.result, Program | Report):
        report = Report(value.result) if isinstance(value.result, Program) else value.result
        yield printed(order(report))
    elif isinstance(value, matplotlib.figure.Figure):
        yield printed(plotted(value))
    elif isinstance(value, Explorer):
        for setting in value.presented():
            (text, picture), caption = value.render(setting), value.caption(setting)
            yield printed(picture, caption) if picture else Figure("", (), caption, text=text)


def _timeline(cell: Cell, values: list[Any], drawn: list[Figure]) -> Timeline:
    """The run of the first program among `values`. Its figure is added to `drawn` if that is empty.

    A cell of real code draws the timeline of a similar program. That program's lines are not
    printed, so the details that name them are left out.
    """
    programs = (value.program if isinstance(value, Report) else value for value in values)
    program = next((each for each in programs if isinstance(each, Program)), None)
    if program is None:
        raise BrokenLab(
            "it is tagged 'timeline', but has no program.",
            "Tag a cell that defines a program, and shows or runs it.",
        )
    observed = run(program)
    is_real_code = any(isinstance(value, Picture) for value in values)
    details = [] if is_real_code else observed.details()[:-1]  # The figure carries the source.
    streams = working_streams(observed) or {
        call.stream for call in program.calls if call.row.queued
    }
    if not drawn:
        drawn.append(printed(observed.picture))
    return Timeline(
        code.first_call(cell.source, program.name),
        program,
        lane_names(program, sorted(streams)),
        observed.promised.headline,
        " ".join([observed.headline, *details]),
        drawn[0],
    )
