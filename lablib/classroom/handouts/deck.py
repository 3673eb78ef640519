"""A deck's data. An answer comes after its prediction, and nothing of a solution is in it."""

from collections.abc import Iterator
from typing import Any

from lablib.classroom.handouts import code
from lablib.classroom.handouts.code import Listing
from lablib.classroom.handouts.reading import Shown
from lablib.classroom.handouts.tasks import Prediction, Tasks

Part = dict[str, Any]
"""A `kind` and a `title`. It begins a slide, and takes as many as it needs."""
_FIND_AN_ORDER = {
    "kind": "paragraph",
    "spans": [{"text": "Be the GPU: find an order in which this goes wrong.", "styles": []}],
}


def deck(tasks: Tasks) -> dict[str, Any]:
    """The parts in the notebook's order, but what might answer a question waits for the answer.

    Parts are `waiting` while a question is unanswered. Those of a cell whose code belongs to a
    later question are `held` until the cell that asks it.
    """
    parts: list[Part] = []
    waiting: list[Part] = []
    held: dict[Shown, list[Part]] = {}
    unanswered, to_come = list[Prediction](), list(tasks.predictions)
    for shown in tasks.cells:
        here: list[Part] = []
        others = [part | {"section": shown.section} for part in _shown(shown, tasks)]
        if about := next((p for p in to_come if shown in p.whole), None):
            held.setdefault(about.asked, []).extend(others)
        else:
            waiting += others
        waiting += held.pop(shown, [])
        while to_come and to_come[0].asked is shown:
            unanswered.append(to_come.pop(0))
            here += _asking(unanswered[-1])
        for prediction in [p for p in unanswered if p.revealed is shown]:
            unanswered.remove(prediction)
            title = f"Answer {prediction.number}"
            here.append(prediction.printed_answer | {"kind": "answer", "title": title})
        for problem in tasks.problems:
            if problem.starter is shown:
                here.append(_text(problem.title, problem.statement, [Listing(problem.lines)]))
        parts += [part | {"section": shown.section} for part in here]
        if not unanswered:
            parts, waiting = parts + waiting, []
    if tasks.remember:
        parts.append(_text("Remember", tasks.remember, []) | {"section": ""})
    return tasks.banner | {"parts": parts}


def _text(title: str, prose: list[Any], listings: list[Listing]) -> Part:
    listings = [each for each in listings if each.lines]
    return {"kind": "text", "title": title, "prose": prose, "code": listings}


def _asking(prediction: Prediction) -> Iterator[Part]:
    answer, number = prediction.answer, prediction.number
    asked = {"kind": "paragraph", "spans": [{"text": answer.question, "styles": ["strong"]}]}
    yield _text(f"Question {number}", [*prediction.lead_in, asked], prediction.listings)
    choice = {"question": answer.question, "options": answer.options}
    yield {"kind": "choice", "title": f"Prediction {number}"} | choice


def _shown(shown: Shown, tasks: Tasks) -> Iterator[Part]:
    """A cell's prose or code, where it is meant for a slide and is on none yet, and its figures."""
    cell, title = shown.cell, shown.section or tasks.title
    if cell.type == "markdown":
        if _is_for_a_slide(shown, tasks) and (body := shown.body):
            yield _text(title, body, [])
        return
    figures = [] if shown in tasks.of_solutions else shown.figures
    lines = [] if shown in tasks.placed else code.listing(cell.source)
    if shown.breakable and shown not in tasks.of_solutions:
        yield _text(f"Break {shown.breakable.name}", [_FIND_AN_ORDER], shown.breakable.listings)
        lines = []
    draws_its_program = figures and any("cuda." in line.text for line in lines)
    is_wanted = draws_its_program or {"slide", "experiment", "timeline"} & set(cell.tags)
    listings = [Listing(lines)] if lines and is_wanted else []
    if listings and not figures:
        yield _text(title, [], listings)
    for figure in figures:
        beside = {"heading": title, "code": listings, "is_first": figure is figures[0]}
        yield figure._asdict() | {"kind": "figure"} | beside


def _is_for_a_slide(shown: Shown, tasks: Tasks) -> bool:
    """A lab that chooses no prose gets all of it, but for what is set in another place."""
    if any({"slide", "lead-in"} & set(each.cell.tags) for each in tasks.cells):
        return "slide" in shown.cell.tags
    is_opening = tasks.question and shown is tasks.cells[0]
    return not (is_opening or {"opening", "exercise-statement", "remember"} & set(shown.cell.tags))
