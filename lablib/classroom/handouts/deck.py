"""A deck's data. An answer comes after its prediction, and nothing of a solution is in it."""

from collections.abc import Iterator
from typing import Any

from lablib.classroom.handouts import code, prose
from lablib.classroom.handouts.code import Listing
from lablib.classroom.handouts.reading import Shown
from lablib.classroom.handouts.tasks import Tasks

Part = dict[str, Any]
"""A `kind` and a `title`. It begins a slide, and takes as many as it needs."""
_FIND_AN_ORDER = "Be the GPU. Find an order in which this goes wrong."
_FIND_THE_WAIT = "Be the GPU. What stops you from making this go wrong?"


def deck(tasks: Tasks) -> dict[str, Any]:
    """The parts in the notebook's order, but a figure that might give an answer away follows it."""
    parts: list[Part] = []
    figures: dict[Shown, list[Part]] = {shown: [] for shown in tasks.cells}
    for shown in tasks.cells:
        figures[_figures_due(shown, tasks)] += _figures(shown, tasks)
        for part in [*_parts(shown, tasks), *figures[shown]]:
            if parts and _continues(parts[-1], part):
                parts[-1] |= {"prose": parts[-1]["prose"] + part["prose"], "code": part["code"]}
            else:
                parts.append({"section": shown.section} | part)
    if tasks.remember:
        parts.append(_text("Remember", tasks.remember, []) | {"section": ""})
    return tasks.banner | {"parts": parts}


def _text(title: str, blocks: list[prose.Block], listings: list[Listing]) -> Part:
    listings = list(filter(None, listings))
    return {"kind": "text", "title": title, "prose": blocks, "code": listings, "wanted": None}


def _continues(last: Part, part: Part) -> bool:
    """Whether a part goes on from prose under the same title, so that they may share a slide."""
    is_text = last["kind"] == part["kind"] == "text" and not part["wanted"]
    return is_text and last["title"] == part["title"] and not last["code"]


def _parts(shown: Shown, tasks: Tasks) -> Iterator[Part]:
    """What a cell adds to the deck, apart from its figures."""
    title = shown.section or tasks.title
    if shown.cell.type == "markdown":
        if _is_for_a_slide(shown, tasks) and tasks.introduction(shown):
            yield _text(title, shown.body, [])
    elif not shown.figures and (listings := _own_code(shown, tasks)):
        yield _text(title, [], listings)
    for prediction in tasks.predictions:
        if prediction.posed is shown:
            asked = {"question": prediction.answer.question, "options": prediction.answer.options}
            title = f"Question {prediction.number}"
            yield asked | {"kind": "question", "title": title, "code": prediction.listings}
    if shown.played and shown not in tasks.of_solutions:
        name, listings, _, moves = shown.played
        is_open = moves or shown.figures or _figures_due(shown, tasks) is not shown
        prompt = _FIND_AN_ORDER if is_open else _FIND_THE_WAIT
        yield _text(f"Play {name}", prose.blocks(prompt), listings)
    for prediction in tasks.predictions:
        if prediction.revealed is shown:
            title = f"Answer {prediction.number}"
            yield prediction.printed_answer | {"kind": "answer", "title": title}
    for problem in tasks.problems:
        if problem.starter is shown:
            wanted = problem.wanted and problem.wanted._asdict()
            yield _text(problem.title, problem.statement, [problem.lines]) | {"wanted": wanted}


def _is_for_a_slide(shown: Shown, tasks: Tasks) -> bool:
    """A lab that chooses no prose gets all of it, but for what is set in another place."""
    if any({"slide", "lead-in"} & set(each.cell.tags) for each in tasks.cells):
        return "slide" in shown.cell.tags or tasks.leads_in(shown)
    return not {"exercise-statement", "remember"} & set(shown.cell.tags)


def _own_code(shown: Shown, tasks: Tasks) -> list[Listing]:
    """A cell's code, if it is meant for a slide and no question, player or exercise shows it."""
    lines = code.brief(shown.cell.source)
    played = (each for s in tasks.cells if s.played for each in s.played.listings)
    if not lines or shown in tasks.placed or shown.played or lines in played:
        return []
    draws_its_program = shown.figures and any("cuda." in line.text for line in lines)
    tags, defines = set(shown.cell.tags), any(line.text.startswith("def ") for line in lines)
    is_chosen = "slide" in tags or (defines and {"experiment", "timeline"} & tags)
    return [lines] if draws_its_program or is_chosen else []


def _figures(shown: Shown, tasks: Tasks) -> Iterator[Part]:
    for figure in [] if shown in tasks.of_solutions else shown.figures:
        yield figure._asdict() | {
            "kind": "figure",
            "section": shown.section,
            "heading": shown.section or tasks.title,
            "code": _own_code(shown, tasks),
            "is_first": figure is shown.figures[0],
        }


def _figures_due(shown: Shown, tasks: Tasks) -> Shown:
    """The cell that its figures follow: itself, or the last reveal that they might give away."""
    due, index = shown, tasks.cells.index
    for prediction in tasks.predictions:
        if prediction.revealed in tasks.cells:
            is_open = index(prediction.asked) <= index(due) < index(prediction.revealed)
            if is_open or shown in prediction.whole:
                due = max(due, prediction.revealed, key=index)
    return due
