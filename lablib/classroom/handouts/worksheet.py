"""A worksheet's data. It holds no answer, so the template cannot print one."""

from typing import Any

from lablib.classroom.handouts import code
from lablib.classroom.handouts.code import Listing
from lablib.classroom.handouts.notation import Notation
from lablib.classroom.handouts.reading import Shown
from lablib.classroom.handouts.tasks import Tasks


def worksheet(tasks: Tasks) -> dict[str, Any]:
    """Each kind of task keeps the notebook's order. A timeline stays with its program's code."""
    notation = Notation()

    def printed(listings: list[Listing], cells: list[Shown], repair: bool) -> dict[str, Any]:
        note = notation.note([line for each in listings for line in each.lines], repair)
        blanks = ({"call": t.call, "lanes": t.lanes} for each in cells if (t := each.timeline))
        return {"code": listings, "notation": note, "timeline": next(blanks, None)}

    items: list[dict[str, Any]] = [
        {
            "kind": "prediction",
            "title": f"Prediction {prediction.number}",
            "prose": prediction.lead_in,
            "question": prediction.answer.question,
            "options": prediction.answer.options,
            **printed(prediction.listings, prediction.whole, False),
        }
        for prediction in tasks.predictions
    ]
    for shown in tasks.cells:
        if shown.breakable and shown not in tasks.of_solutions:
            name, listings, lanes, moves = shown.breakable
            task = {"kind": "order", "title": f"Break {name}", "lanes": lanes, "moves": moves}
            items.append(task | printed(listings, [], False))
    items += [
        {"kind": "timeline", "title": "What runs when?"}
        | printed([Listing(code.listing(shown.cell.source))], [shown], False)
        for shown in tasks.cells
        if shown.timeline and shown not in tasks.placed
    ]
    items += [
        {
            "kind": "exercise",
            "title": problem.title,
            "prose": problem.statement,
            "blanks": problem.given.keys,
            **printed([Listing(problem.lines)], [problem.starter], True),
        }
        for problem in tasks.problems
    ]
    items = items or [{"kind": "notes", "title": "Notes", **printed([], [], False)}]
    return tasks.banner | {"tasks": items}
