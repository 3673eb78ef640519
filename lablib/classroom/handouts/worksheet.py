"""A worksheet's data. It holds no answer, so the template cannot print one."""

from collections.abc import Iterator
from typing import Any

from lablib.classroom.handouts import code, prose
from lablib.classroom.handouts.code import Listing
from lablib.classroom.handouts.notation import Notation
from lablib.classroom.handouts.reading import Shown
from lablib.classroom.handouts.tasks import Tasks

Item = dict[str, Any]
"""A `kind`, and the fields that worksheet.typ reads for that kind."""


def worksheet(tasks: Tasks) -> dict[str, Any]:
    """The tasks in the notebook's order, each after the prose that leads in to it.

    A slide's prose is printed only above the first task, since later it may tell an answer.
    """
    items: list[Item] = []
    lead_in: list[prose.Block] = []
    notation = Notation()
    for shown in tasks.cells:
        is_a_slide = shown.cell.type == "markdown" and "slide" in shown.cell.tags
        if tasks.leads_in(shown) or (is_a_slide and not items):
            lead_in += tasks.introduction(shown)
        for item in _items(shown, tasks):
            if lead_in and not items:  # The introduction may need a page of its own.
                items.append(_task("prose", "", [], []) | {"prose": lead_in})
            else:
                item["prose"] = lead_in + item["prose"]
            lead_in = []
            lines = [line for listing in item["code"] for line in listing]
            items.append(item | {"notation": notation.note(lines, item["kind"] == "exercise")})
    return tasks.banner | {"tasks": items or [_task("notes", "Notes", [], [])]}


def _items(shown: Shown, tasks: Tasks) -> Iterator[Item]:
    for prediction in tasks.predictions:
        if prediction.posed is shown:
            asked = {"question": prediction.answer.question, "options": prediction.answer.options}
            title = f"Prediction {prediction.number}"
            yield _task("prediction", title, prediction.listings, prediction.whole) | asked
    if shown.played and shown.played.moves and shown not in tasks.of_solutions:
        name, listings, lanes, moves = shown.played
        yield _task("order", f"Break {name}", listings, []) | {"lanes": lanes, "moves": moves}
    if shown.timeline and shown not in tasks.placed:
        above = tasks.cells[: tasks.cells.index(shown) + 1]
        sources = [each.cell.source for each in above if each.cell.type == "code"]
        if program := code.last_definition(shown.timeline.program.name, sources):
            yield _task("timeline", "What runs when?", [program], [shown])
    for problem in tasks.problems:
        if problem.starter is shown:
            yield _task("exercise", problem.title, [problem.lines], [shown]) | {
                "prose": problem.statement,
                "wanted": problem.wanted and problem.wanted._asdict(),
                "blanks": problem.given.keys,
            }


def _task(kind: str, title: str, listings: list[Listing], cells: list[Shown]) -> Item:
    """If one of `cells` has a timeline, the task gets a blank one."""
    blanks = ({"call": t.call, "lanes": t.lanes} for each in cells if (t := each.timeline))
    timeline = next(blanks, None)
    return {"kind": kind, "title": title, "prose": [], "code": listings, "timeline": timeline}
