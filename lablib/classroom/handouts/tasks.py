"""What a lab sets its learner to do. Handouts and slides are both made from this."""

import ast
import itertools
import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from lablib.classroom.cells import BrokenLab, Cell
from lablib.classroom.course import SHIPPED, Lab
from lablib.classroom.handouts import code, prose
from lablib.classroom.handouts.code import Line, Listing
from lablib.classroom.handouts.figures import Figure
from lablib.classroom.handouts.reading import Answer, Shown, read
from lablib.classroom.statements import names_read, needed_for, statements


@dataclass(frozen=True, eq=False)
class Prediction:
    """`listings` hold the code that the question is about. The cells in `whole` are in it uncut.

    It is printed at `posed`, the first cell by which the notebook has shown both it and that code.
    """

    number: int
    asked: Shown
    posed: Shown
    revealed: Shown
    answer: Answer
    listings: list[Listing]
    whole: list[Shown]
    why: list[prose.Block]

    @property
    def printed_answer(self) -> dict[str, Any]:
        """The answer, for the key and the slides."""
        names = ("question", "options", "answer", "heading", "source")
        fields = {name: getattr(self.answer, name) for name in names} | {"number": self.number}
        return fields | {"why": self.why, "evidence": prose.report(self.answer.evidence)}


@dataclass(frozen=True)
class Problem:
    """An exercise. `given` is the starter's own answer, and `lines` are what is printed of it."""

    title: str
    statement: list[prose.Block]
    starter: Shown
    given: code.HandedIn
    solution: list[Line]
    lines: list[Line]
    wanted: Figure | None


@dataclass(frozen=True)
class Tasks:
    """`course` is empty for an instructor's own. `of_solutions` are the cells that show one."""

    course: str
    title: str
    question: list[prose.Span]
    predictions: list[Prediction]
    problems: list[Problem]
    remember: list[prose.Block]
    cells: list[Shown]
    of_solutions: list[Shown]

    def part(self, on_main_path: bool) -> "Tasks":
        """Those of the main path, or those under "Going further"."""
        return replace(
            self,
            predictions=[p for p in self.predictions if p.asked.is_on_main_path == on_main_path],
            problems=[p for p in self.problems if p.starter.is_on_main_path == on_main_path],
            cells=[shown for shown in self.cells if shown.is_on_main_path == on_main_path],
        )

    def introduction(self, shown: Shown) -> list[prose.Block]:
        """A cell's prose, without the lab's title and question, which the banner has."""
        blocks = shown.body
        for index, block in enumerate(blocks):
            if self.question and _bold_start(block) == self.question:
                rest = prose.trimmed(block["spans"][len(self.question) :])
                blocks[index : index + 1] = [block | {"spans": rest}] if rest else []
                break
        return blocks

    def leads_in(self, shown: Shown) -> bool:
        """Whether it is the opening, a lead-in, or the prose above a player that can be won."""
        if shown.cell.type != "markdown" or "exercise-statement" in shown.cell.tags:
            return False
        following = self.cells[self.cells.index(shown) + 1 :]
        sets_a_game = any(each.played and each.played.moves for each in following[:1])
        return sets_a_game or "lead-in" in shown.cell.tags or shown in _opening(self.cells)

    @property
    def placed(self) -> list[Shown]:
        """The cells whose code is printed with a question or an exercise."""
        return [c for p in self.predictions for c in p.whole] + [p.starter for p in self.problems]

    @property
    def banner(self) -> dict[str, Any]:
        return {"course": self.course, "title": self.title, "question": self.question}


def tasks_of(lab: Lab) -> Tasks:
    cells, seen = read(lab), set[Any]()
    for shown in cells:  # A verdict's picture is often drawn again by the next cell.
        shown.figures = [f for f in shown.figures if f.setting or f not in seen]
        seen.update(shown.figures)
    return arrange(lab, cells)


def arrange(lab: Lab, cells: list[Shown]) -> Tasks:
    remember = [block for shown in _tagged(cells, "remember") for block in shown.body]
    return Tasks(
        "GPU Memory Lab" if lab.folder == SHIPPED.path else "",
        prose.plain(prose.spans(lab.title)),
        _opening_question(cells),
        list(_predictions(cells)),
        list(_problems(lab, cells)),
        [block for block in remember if block["kind"] == "list"] or remember,
        cells,
        list(_of_solutions(cells)),
    )


def _tagged(cells: list[Shown], tag: str) -> list[Shown]:
    return [shown for shown in cells if tag in shown.cell.tags]


def _opening(cells: list[Shown]) -> list[Shown]:
    """An untagged first cell is the opening, unless it has another use."""
    first = [shown for shown in cells[:1] if shown.cell.type == "markdown"]
    unused = [s for s in first if not {"exercise-statement", "remember"} & set(s.cell.tags)]
    return _tagged(cells, "opening") or unused


def _opening_question(cells: list[Shown]) -> list[prose.Span]:
    blocks = (block for shown in _opening(cells) for block in prose.blocks(shown.cell.source))
    return next(filter(None, map(_bold_start, blocks)), [])


def _bold_start(block: prose.Block) -> list[prose.Span]:
    """The bold words that begin a paragraph, in plain type."""
    spans = block["spans"] if block["kind"] == "paragraph" else []
    bold = itertools.takewhile(lambda span: "strong" in span["styles"], spans)
    return [span | {"styles": span["styles"][1:]} for span in bold]


def _predictions(cells: list[Shown]) -> Iterator[Prediction]:
    first: dict[str, int] = {}
    for index, shown in enumerate(cells):
        for name in [*shown.questions, *shown.answers]:
            first.setdefault(name, index)
    for number, (name, asked) in enumerate(first.items(), 1):
        revealed = next((i for i in range(asked, len(cells)) if name in cells[i].answers), None)
        if revealed is None:
            raise BrokenLab(
                f"{cells[asked].cell.place}: no cell below it reveals the answer.",
                "End a cell with the question's reveal, or tag this one 'no-handout'.",
            )
        answer = cells[revealed].answers[name]
        listings, whole = _code_behind(answer, cells[: revealed + 1], asked)
        posed = max([cells[asked], *whole], key=cells.index)
        why = cells[revealed].blocks(answer.why)
        yield Prediction(number, cells[asked], posed, cells[revealed], answer, listings, whole, why)


def _code_behind(
    answer: Answer, cells: list[Shown], asked: int
) -> tuple[list[Listing], list[Shown]]:
    """The notebook's code on which the last cell's reveal depends, and its uncut cells."""
    every = [statement for shown in cells for statement in shown.cell.statements]
    reveals = [(s, on, call) for s in cells[-1].cell.statements for on, call in s.calls("reveal")]
    reveals = [each for each in reveals if each[1] in answer.asked_as] or reveals
    given = [value for *_, call in reveals for value in [*call.args, *call.keywords]]
    names = set().union(*map(names_read, given)) if given else cells[-1].ran
    end = every.index(reveals[0][0]) if reveals else len(every)
    needed = {s for s in needed_for(names, every[:end]) if not s.is_import}

    used = [shown for shown in cells if needed.intersection(shown.cell.statements)]
    whole = _tagged(used, "experiment") or _tagged(cells[asked:], "experiment")
    needed.update(statement for statement, *_ in reveals)

    listings = []
    for shown in cells:
        if shown in whole:
            listings.append(code.brief(shown.cell.source))
        elif own := needed.intersection(shown.cell.statements):
            listings.append(code.brief(shown.cell.source, own))
    return [listing for listing in listings if not _is_trivial(listing)], whole


def _is_trivial(listing: Listing) -> bool:
    """Whether it is empty, or only a call without arguments."""
    return bool(re.fullmatch(r"((\w+ = )?[\w.]+\(\))?", "".join(line.text for line in listing)))


def _problems(lab: Lab, cells: list[Shown]) -> Iterator[Problem]:
    if lab.solutions.is_file():
        try:
            ast.parse(lab.solutions.read_bytes())
        except (SyntaxError, ValueError) as error:
            name = lab.solutions.name
            raise BrokenLab(f"solutions/{name}: {error}.", "Mend that line.") from None
    seen, printed = set[tuple[str, int]](), set[tuple[Line, ...]]()
    statements_above: list[Shown] = []
    for index, shown in enumerate(cells):
        statements_above += _tagged([shown], "exercise-statement")
        above = [each.cell.source for each in cells[:index] if each.cell.type == "code"]
        exercises = code.marked(shown.cell.source, above) if "exercise" in shown.cell.tags else {}
        for exercise, given in exercises.items():
            span = _span(lab, exercise, shown.cell)
            if (exercise, span.start) in seen:
                continue
            seen.add((exercise, span.start))
            title = next((each.section for each in statements_above), "")
            title = "" if title == cells[0].section else title
            if not re.search(r"\d", title):
                title = f"Exercise {len(seen)}: {title}".rstrip(": ")
            starter = [] if tuple(given.lines) in printed else given.lines
            yield Problem(
                title,
                [block for each in statements_above for block in each.body],
                shown,
                given,
                _solution(lab, exercise, given.name, span, shown.cell),
                code.listing(shown.cell.source) or starter,
                shown.wanted.get(exercise),
            )
            statements_above = []
            printed.add(tuple(given.lines))


def _span(lab: Lab, exercise: str, starter: Cell) -> slice:
    """The cells in which the name means this exercise, since a lab may use it again."""
    lessons = ("\n".join(cell.lessons.values()) for cell in lab.cells)
    starts = [i for i, t in enumerate(lessons) if any(exercise in s.sets for s in statements(t))]
    after = bisect(starts, lab.cells.index(starter))
    return slice([0, *starts][after], [*starts, None][after])


def _solution(lab: Lab, exercise: str, answer: str, span: slice, starter: Cell) -> list[Line]:
    """What a solution marks, or else the nearest solution's definition of the answer."""
    solved, elsewhere = lab.solved, {c.solved for c in lab.cells if c not in lab.cells[span]}
    for source in reversed([source for source in solved if source not in elsewhere]):
        if marked := code.marked(source, solved).get(exercise):
            return marked.lines
    above = [cell.solved for cell in lab.cells[span.start : lab.cells.index(starter)]]
    return code.last_definition(answer, [*solved, *above])


def _of_solutions(cells: list[Shown]) -> Iterator[Shown]:
    """The cells that hold a solution, and those that use what it defines."""
    names: set[str] = set()
    for shown in cells:
        given, follows = {each.code for each in shown.cell.statements}, bool(shown.cell.solved)
        solved = statements(shown.cell.solved) if shown.cell.type == "code" else []
        for statement in solved or shown.cell.statements:
            if statement.code not in given or statement.uses & names:
                names |= set() if statement.is_import else statement.sets
                follows = True
        if follows:
            yield shown
