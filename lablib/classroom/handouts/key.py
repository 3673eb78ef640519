"""The answer key's data."""

import difflib
import re
from typing import Any

from lablib.classroom.handouts.tasks import Problem, Tasks


def answers(tasks: Tasks) -> dict[str, Any]:
    """One lab's part of the key. The main path's answers come first."""
    main, further = tasks.part(on_main_path=True), tasks.part(on_main_path=False)
    parts = [_part(main, tasks), _part(further, tasks)]
    return tasks.banner | {"remember": tasks.remember, "parts": parts}


def _part(part: Tasks, whole: Tasks) -> dict[str, Any]:
    timelines = [shown.timeline for shown in part.cells if shown.timeline]
    figures = [figure for shown in part.cells for figure in shown.figures]
    return {
        "predictions": [prediction.printed_answer for prediction in part.predictions],
        "timelines": [
            {"call": t.call, "promised": t.promised, "observed": t.observed}
            | {"figure": t.figure._asdict()}
            for t in timelines
        ],
        "solutions": [_solution(problem, whole.problems) for problem in part.problems],
        "figures": [f._asdict() for f in figures if all(f != t.figure for t in timelines)],
    }


def key(labs: list[dict[str, Any]], left_out: list[str]) -> dict[str, Any]:
    """It names the machines that its answers and figures come from, and no other."""
    parts = [part for lab in labs for part in lab["parts"]]
    sourced = [each for part in parts for each in part["predictions"] + part["figures"]]
    sourced += [timeline["figure"] for part in parts for timeline in part["timelines"]]
    gpus = (g for s in sourced for g in re.findall(r"recorded on (.+?), driver ", s["source"]))
    course = labs[0]["course"]
    return {"course": course, "gpus": [*dict.fromkeys(gpus)], "labs": labs, "left_out": left_out}


def _solution(problem: Problem, problems: list[Problem]) -> dict[str, Any]:
    first = next(other for other in problems if other.solution == problem.solution)
    if problem.solution and first is not problem:
        return {"title": problem.title, "same_as": first.title}
    return {"title": problem.title, "code": problem.solution, "changed": _changed(problem)}


def _changed(problem: Problem) -> list[int]:
    """The numbers of the solution's lines of code that the starter does not have."""
    old, new = (
        [line.text.partition("  # ")[0] for line in lines]
        for lines in (problem.given.lines, problem.solution)
    )
    runs = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    kept = {index for run in runs for index in range(run.b, run.b + run.size)}
    return [
        line.number
        for index, line in enumerate(problem.solution)
        if kept and index not in kept and not line.text.lstrip().startswith('"""')
    ]
