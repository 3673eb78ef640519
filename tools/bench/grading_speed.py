"""How long a class takes to mark, and whether each generated submission gets what it should."""

import itertools
import json
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from lablib.classroom.course import SHIPPED
from lablib.classroom.grading.assignment import Assignment, Source
from lablib.classroom.grading.grade import grade
from lablib.classroom.grading.release import POINTS, assign
from lablib.classroom.statements import statements
from lablib.views.choices import MIME

LABS = ["02", "03", "05"]
_WAITING = {"02_refill": 2 / 3, "02_overlap_downloads": 2 / 3, "03_one_wait": 2 / 3}
_WAITING |= {"03_read_in_turn": 2 / 3, "05_traffic": 1, "05_take_turns": 3 / 4}
"""What a solution earns if it waits after every step: every criterion but the overlap."""


def waiting(solution: str) -> str:
    if "@lablib.program" in solution:
        step = r"(?m)^( +)cuda\.(launch|memcpy_async)\(.*"
        return re.sub(step, r"\g<0>\n\1cuda.device_synchronize()", solution)
    step = r"(?m)^( +).*(\.get\(out=|\.record\().*"
    return re.sub(step, r"\g<0>\n\1cp.cuda.Device().synchronize()", solution)


def beginning_with(line: str) -> Callable[[str], str]:
    return lambda solution: re.sub(r"(?m)^def .*", lambda d: f"{d[0]}\n    {line}", solution)


def _as_colab(text: str) -> bytes:
    notebook = json.loads(text)
    for cell in notebook["cells"]:
        cell["metadata"] = {"id": cell.pop("id")}
    metadata = {"colab": {}, "kernelspec": {"name": "other", "display_name": "Other"}}
    return json.dumps(notebook | {"metadata": metadata, "nbformat_minor": 0}).encode()


def _as_windows(text: str) -> bytes:
    return text.replace("\n", "\r\n").replace('\\n"', '\\r\\n"').encode("utf-16")


class Kind(NamedTuple):
    """`edit` turns a solution into an answer, and `save` a notebook into its file, if any.

    Edits that `break_first` spoil only the first exercise, and the rest are then solved.
    """

    share: Callable[[str], float] = lambda _: 1
    edit: Callable[[str], str] | None = str
    save: Callable[[str], bytes] | None = str.encode
    file: str = "{}"
    breaks_first: bool = False


def _broken(line: str) -> Kind:
    return Kind(edit=beginning_with(line), breaks_first=True)


KINDS = {
    "right": Kind(),
    "waits": Kind(_WAITING.__getitem__, waiting),
    "untouched": Kind(lambda _: 0, None),
    "raises": _broken("raise ValueError('not yet')"),
    "windows": Kind(save=_as_windows),
    "missing": Kind(lambda _: 0, save=None),
    "loops": _broken("while True: pass"),
    "colab": Kind(_WAITING.__getitem__, waiting, _as_colab, "Copy of {}"),
    "eats-memory": _broken("eaten = [b'x' * 2**24 for _ in range(2**20)]"),
    "renamed": Kind(edit=lambda code: code.replace("def ", "def my_", 1), file="work/{:.2}.ipynb"),
    "truncated": Kind(lambda _: 0, save=lambda text: text.encode()[:2000]),
    "ends-python": _broken("__import__('os')._exit(1)"),
}


def solution_of(lab: Source, name: str) -> str:
    found = statements("\n".join(SHIPPED.lab(lab.name).solved))
    return next(s.code for s in found if lab.tasks[name].function in s.sets)


def submit(assignment: Assignment, folder: Path, kind: Kind, pick: int = 0) -> dict[str, float]:
    """Writes one learner's notebooks, and gives the points that each exercise should get."""
    folder.mkdir(parents=True)
    expected: dict[str, float] = {}
    for lab in assignment.sources:
        notebook = json.loads((assignment.folder("release") / lab.path.name).read_bytes())
        for cell in notebook["cells"]:
            if name := cell["metadata"].get("nbgrader", {}).get("grade_id"):
                is_broken = kind.breaks_first and not expected
                edit = str if kind.breaks_first and expected else kind.edit
                expected[name] = 0 if is_broken else round(POINTS * kind.share(name), 2)
                if edit:
                    marking = lab.tasks[name].statement.code
                    cell["source"] = f"{edit(solution_of(lab, name))}\n\n\n{marking}".splitlines(
                        True
                    )
        asking = (c for c in notebook["cells"] if "question" in c["metadata"].get("tags", []))
        questions = json.loads(assignment.questions(lab.name).read_bytes())
        for cell, question in zip(asking, questions, strict=False):
            choice = question | {"pick": question["options"][pick % len(question["options"])]}
            cell["outputs"] = [
                {"output_type": "display_data", "data": {MIME: choice}, "metadata": {}}
            ]
        if kind.save:
            path = folder / kind.file.format(lab.path.name)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(kind.save(json.dumps(notebook, indent=1)))
    return expected


def grading_speed(learners: int = 60) -> dict[str, Any]:
    """Each learner hands in all three labs, and the kinds take turns. The limits are the usual."""
    with tempfile.TemporaryDirectory(prefix="lablib-") as scratch:
        assignment = assign(Path(scratch, "assignment"), SHIPPED, SHIPPED.labs(LABS), None)
        submissions, expected = Path(scratch, "submissions"), {}
        for number, name in zip(range(learners), itertools.cycle(KINDS)):
            learner = f"learner-{number + 1:02}-{name}"
            expected[learner] = submit(assignment, submissions / learner, KINDS[name], number)
        start = time.perf_counter()
        rows = grade(assignment, submissions, Path(scratch, "marks.csv")).rows
        took = time.perf_counter() - start
    wrong = [row for row in rows if not expected[row["learner"]].items() <= row.items()]
    return {
        "learners": len(rows),
        "labs": len(LABS),
        "marked_as_expected": len(rows) - len(wrong),
        "marked_otherwise": wrong,
        "total_ms": 1000 * took,
    }
