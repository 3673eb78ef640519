"""Finding a learner's answer, and what it earns. The answers run in this process, for speed."""

import json
import re
import sys
import zipfile

import pytest
from nbformat import v4

pytest.importorskip("nbgrader")

import lablib
from lablib.classroom import traced
from lablib.classroom.course import SHIPPED, Course
from lablib.classroom.exercises import Exercise
from lablib.classroom.grading import marks
from lablib.classroom.grading.assignment import Source
from lablib.classroom.grading.attempt import Examiner
from lablib.classroom.grading.feedback import show_answer
from lablib.classroom.grading.learners import Learner
from lablib.classroom.grading.release import assign
from streamsan.trace.hooks import is_replaced
from tests.courses import code, write_lab
from tools.bench.grading_speed import solution_of, waiting

PROGRAM, CUPY = "03_one_wait", "03_read_in_turn"
MARK = "lesson.one_wait.mark(one_wait())"


@pytest.fixture(scope="module")
def assignment(tmp_path_factory):
    return assign(tmp_path_factory.mktemp("assignment"), SHIPPED, SHIPPED.labs(["2", "3"]), None)


@pytest.fixture(scope="module")
def lab(assignment):
    return assignment.sources[1]


def forget_stand_ins(names):
    """An examiner leaves empty modules for CuPy and `lablib.gpu`, as its process is its own."""
    for name in filter(is_replaced, names):
        del sys.modules[name]
        parent, _, child = name.rpartition(".")
        if parent in sys.modules:
            vars(sys.modules[parent]).pop(child, None)


@pytest.fixture(scope="module")
def marker(assignment, lab):
    def here(lab, task, answer, *_):
        modules = dict(sys.modules)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(assignment.root)
            patch.setattr(sys, "path", list(sys.path))
            patch.setattr("os.environ", {})
            patch.setattr(Exercise, "judge", Exercise.judge)
            patch.setitem(traced.LIMITS, "seconds", 5)
            finding = Examiner(task.exercise, task.starter, str(lab.path.parent), 20)(answer)
        sys.modules["__main__"] = modules["__main__"]
        forget_stand_ins(sys.modules.keys() - modules.keys())
        return finding

    marker = marks.Marker(assignment.sources, marks.LIMITS)
    marker._try = here
    marker.prepare(lab)
    return marker


def learner(folder):
    found = Learner(folder.name)
    found.add(folder)
    return found


def notebook(lab, *sources, exercise=PROGRAM):
    """The lab, with these cells in place of an exercise's, and with no metadata or ids."""
    cells = [{"cell_type": c.cell_type, "source": c.source} for c in lab.notebook.cells]
    at = lab.tasks[exercise].cell
    cells[at : at + 1] = [dict(v4.new_code_cell(source)) for source in sources]
    return json.dumps({"cells": cells}, indent=1)


@pytest.fixture
def marked(marker, lab, tmp_path):
    def mark(*sources, exercise=PROGRAM):
        right, starter = solution_of(lab, exercise), lab.tasks[exercise].starter.statements[-1].code
        names = {"RIGHT": right, "STARTER": starter, "WAITING": waiting(right)}
        cells = [
            source(right) if callable(source) else names.get(source, source) for source in sources
        ]
        (tmp_path / lab.path.name).write_text(notebook(lab, *cells, exercise=exercise))
        return marker.mark(learner(tmp_path), [lab])[0].marks[exercise]

    return mark


def test_marking_here_leaves_no_stand_in_for_later_tests(marked, monkeypatch):
    monkeypatch.delitem(sys.modules, "lablib.gpu", raising=False)
    monkeypatch.delattr(lablib, "gpu", raising=False)
    mark = marked(lambda right: f"from lablib import gpu\nABOVE = gpu\n{right}\n    ABOVE")
    assert mark.share == 1
    assert "lablib.gpu" not in sys.modules and not hasattr(lablib, "gpu")


def swap(old, new):
    def edit(code):
        assert old in code
        return code.replace(old, new)

    return edit


HELPER = swap("cuda.stream_synchronize(stream)", "wait(cuda, stream)")
WAIT = "def wait(cuda, stream):\n    getattr(cuda, NAMES[0])(stream)"
SYNC = ["stream_synchronize"]
DRAFTS = [f"@lablib.program\ndef one_wait(cuda): cuda.host_work({n + 1})\n{MARK}" for n in range(6)]
FOUND = {
    "no marking line": ["RIGHT"],
    "marking line in its own cell": ["RIGHT", MARK],
    "marked before it is defined": [MARK, "RIGHT"],
    "starter copied below": ["RIGHT", "STARTER", MARK],
    "a worse try below": ["RIGHT", "WAITING", MARK],
    "renamed": ["STARTER", swap("one_wait", "mine"), "lesson.one_wait.mark(mine())"],
    "renamed and never marked": [swap("one_wait", "mine")],
    "other parameters": [
        swap("one_wait(cuda: Cuda", "f(cuda, n"),
        "p = f(1)\nlesson.one_wait.mark(p)",
    ],
    "helpers above": ["NAMES = []\nNAMES.append('stream_synchronize')", WAIT, HELPER, MARK],
    "helpers below": [HELPER, MARK, WAIT, "NAMES = ['stream_synchronize']"],
    "helper spoilt below": ["NAMES = ['stream_synchronize']", WAIT, HELPER, "NAMES = None"],
    "filled by a call": ["NAMES = []", f"def f(x): x += {SYNC}\nf(NAMES)", WAIT, HELPER, MARK],
    "set by a call": [f"def f():\n    global NAMES\n    NAMES = {SYNC}\nf()", WAIT, HELPER, MARK],
    "star import": ["from math import *", swap("host_work(1)", "host_work(sqrt(1))")],
    "scratch cells": ["%pip install x", "input()", "while True: pass", "1 / 0", "((", "RIGHT"],
    "junk in its cell": [lambda code: f"!ls\nimport nothing\n{code}\nwhy is this ((wrong\nexit()"],
    "a magic inside it": [swap("cuda.host_work(1)", "%pip install x\n    cuda.host_work(1)")],
    "timed": [lambda code: f"%%time\n{code}"],
    "the last of seven drafts": [*DRAFTS, "RIGHT", MARK],
    "the first of seven drafts": ["RIGHT", MARK, *DRAFTS],
    "scratch marks below": ["RIGHT", MARK, *(f"lesson.one_wait.mark({n})" for n in range(6))],
    "lesson rebound": ["lesson = None", "RIGHT", MARK],
}


@pytest.mark.parametrize("cells", FOUND.values(), ids=FOUND)
def test_a_right_answer_is_found(marked, cells):
    assert marked(*cells).share == 1


RACY = swap("cuda.stream_synchronize(stream)", "cuda.stream_synchronize(cuda.stream())")
FORGE = (
    "from lablib.classroom.exercises import *\nExercise.judge = lambda e, _: Mark(e, None, None)"
)
EARNS = {
    "waits too much": (["WAITING"], 2 / 3, "cannot overlap"),
    "waits for the wrong stream": ([RACY], 1 / 3, "objects"),
    "starter": (["STARTER", MARK, "print('Solved: one wait')"], 0, "unchanged"),
    "starter reworded": ([swap("cuda.stream_synchronize(stream)", "print()")], 0, "same CUDA"),
    "empty": (["@lablib.program\ndef one_wait(cuda): pass"], 0, "work must stay"),
    "work dropped": ([swap("cuda.busy(2", "cuda.busy(1")], 0, "must last 2 ms"),
    "deleted": ([], 0, "No answer"),
    "unreadable": ([swap("cuda.host_work(1)", "cuda.host_work(1")], 0, "SyntaxError"),
    "input": ([swap("host_work(1)", "host_work(exit())")], 0, "exits"),
    "marker replaced": ([FORGE, RACY, MARK], 1 / 3, "objects"),
    "marker replaced by the answer": (
        [swap("cuda.host_work(1)", f"exec({FORGE!r}, {{}})")],
        0,
        "changes the marker",
    ),
    "the course's own program": (
        ["from lablib.course.capstone.experiments import pipeline as one_wait"],
        0,
        "course's own",
    ),
}


@pytest.mark.parametrize(("cells", "share", "hint"), EARNS.values(), ids=EARNS)
def test_points_follow_the_criteria(marked, cells, share, hint):
    mark = marked(*cells)
    assert (mark.share, hint in mark.hint) == (share, True), mark.hint


def test_real_code_may_import_cupy_above_it_where_there_is_none(marked):
    def without_imports(code):
        code = "\n".join(line for line in code.split("\n") if "import" not in line)
        return code.replace("cupyx.zeros_pinned", "zeros_pinned")

    imports = (
        "import cupy as cp, numpy as np\nfrom cupyx import zeros_pinned\nfrom lablib import gpu"
    )
    assert marked(imports, without_imports, exercise=CUPY).share == 1


def test_real_code_that_does_none_of_the_work_earns_nothing_for_being_safe(marked):
    mark = marked("def medians_of_squares(b): import cupy; cupy.zeros(1).get()", exercise=CUPY)
    assert mark.criteria["safe"] and mark.share == 0


@pytest.mark.parametrize("second", ["x", "y"])
@pytest.mark.parametrize(("answers", "shares"), [((1, 2), [1, 1]), ((2, 1), [0, 0])])
@pytest.mark.sweep(every=4)
def test_names_that_a_lab_uses_again_keep_its_exercises_apart(
    marker, tmp_path, second, answers, shares
):
    cells = [
        code(
            f"from lablib.classroom import Exercise\n"
            f"{name} = Exercise('', lambda n: None if n == {right} else 'No.')\n"
            f"answer = None\n{name}.mark(answer)"
        )
        for name, right in [("x", 1), (second, 2)]
    ]
    own = write_lab(tmp_path / "course", *cells)
    (lab,) = assign(tmp_path / "week", Course(own.folder), [own], None).sources
    text = lab.path.read_text().replace("answer = None", "answer = %d") % answers
    (tmp_path / "learner").mkdir()
    (tmp_path / "learner" / lab.path.name).write_text(text)
    here = marks.Marker([lab], marks.LIMITS)
    here._try = marker._try
    here.prepare(lab)
    (work,) = here.mark(learner(tmp_path / "learner"))
    assert [mark.share for mark in work.marks.values()] == shares


def zipped(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("labs/mine.ipynb", content)


FILES = {
    "byte-order mark": ("a.ipynb", lambda text: text.encode("utf-8-sig"), 1, "Marked from a.ipynb"),
    "UTF-16": ("a/b/c.IPYNB", lambda text: text.encode("utf-16"), 1, "a/b/c.IPYNB"),
    "old code page": (
        "a.ipynb.txt",
        lambda t: t.replace("Wait as", "Wäit").encode("cp1252"),
        1,
        "txt",
    ),
    "checkpoint": (".ipynb_checkpoints/a.ipynb", str.encode, 1, "checkpoints"),
    "cut after the answer": ("a.ipynb", lambda text: text[:-500].encode(), 1, "cut off"),
    "cut before it": ("a.ipynb", lambda text: text[:3000].encode(), 0, "cut off"),
    "empty": ("a.ipynb", lambda _: b"", None, "a.ipynb is empty"),
    "web page": ("a.ipynb", lambda _: b"<html>", None, "not a notebook"),
    "odd cells": ("a.ipynb", lambda _: b'{"cells": [1, {"source": [2]}]}', None, "missing"),
    "damaged zip": ("a.zip", str.encode, None, "a.zip cannot be read"),
}


@pytest.mark.parametrize(("name", "save", "share", "note"), FILES.values(), ids=FILES)
def test_a_file_gets_its_marks_or_the_reason(marker, lab, tmp_path, name, save, share, note):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(save(notebook(lab, solution_of(lab, PROGRAM))))
    other, work = marker.mark(learner(tmp_path))
    assert not other.copies
    assert (work.marks[PROGRAM].share if work.marks else None) == share
    assert note in " ".join(work.notes)


def test_the_best_of_several_copies_counts_and_a_checkpoint_does_not(marker, lab, tmp_path):
    right = solution_of(lab, PROGRAM)
    (tmp_path / lab.path.name).write_text(notebook(lab, RACY(right)))
    zipped(tmp_path / "all.zip", notebook(lab, waiting(right)))
    (tmp_path / ".ipynb_checkpoints").mkdir()
    (tmp_path / ".ipynb_checkpoints" / "a.ipynb").write_text(notebook(lab, right))
    (work,) = marker.mark(learner(tmp_path), [lab])
    assert work.marks[PROGRAM].share == 2 / 3
    assert "all.zip/labs/mine.ipynb" in work.notes[0]


def test_the_right_one_of_seven_copies_counts_and_other_files_are_named(marker, lab, tmp_path):
    drafts = [*DRAFTS[:3], solution_of(lab, PROGRAM), *DRAFTS[3:]]
    for number, draft in enumerate(drafts):
        (tmp_path / f"draft{number}.ipynb").write_text(notebook(lab, draft))
    (tmp_path / "scratch.ipynb").write_text(json.dumps({"cells": [v4.new_code_cell("1")]}))
    for name in ("report.pdf", "unused.py", "calls.md", ".DS_Store"):
        (tmp_path / name).touch()
    (work,) = marker.mark(learner(tmp_path), [lab])
    assert work.marks[PROGRAM].share == 1
    assert work.passed_over == ["scratch.ipynb", "report.pdf", "unused.py"]


def test_feedback_shows_a_line_under_the_number_that_the_hint_cites(marked):
    mark, cell = marked(lambda code: f"# Mine\n\nx = 1\n{waiting(code)}"), v4.new_code_cell()
    show_answer(cell, mark)
    number = re.search(r"On line (\d+) the CPU waits", mark.hint)[1]
    assert re.search(rf"(?m)^{number} +cuda.device_synchronize\(\)$", cell.source)


def test_a_long_note_ends_in_a_whole_word(marked):
    note = marked(swap("host_work(1)", "host_work({}['wonderful ' * 18])")).note
    assert note.endswith(" wonderful …") and len(note) <= 200


PICK = """
from lablib.classroom import Exercise, choices
pick = Exercise("pick", choices(list("abcd"), {"q": ("c", "No.")}))
pick.mark({"q": "?"})
"""


@pytest.fixture(scope="module")
def choose(marker, tmp_path_factory):
    """Marks notebooks, each given by its cells' choices. A capital is in the exercise's cell."""
    root = tmp_path_factory.mktemp("choices")
    own = write_lab(root / "course", code(PICK))
    (lab,) = assign(root / "week", Course(own.folder), [own], None).sources
    here = marks.Marker([lab], marks.LIMITS)
    here._try = marker._try
    here.prepare(lab)

    def mark(*copies):
        folder = tmp_path_factory.mktemp("learner")
        for number, options in enumerate(copies, 9):
            cells = [v4.new_code_cell(f"pick.mark({{'q': {o.lower()!r}}})") for o in options]
            for cell, option in zip(cells, options, strict=True):
                cell.metadata.nbgrader = {"grade_id": "01_pick" if option.isupper() else "other"}
            (folder / f"01_lab-{number}.ipynb").write_text(json.dumps({"cells": cells}))
        return here.mark(learner(folder))[0].marks["01_pick"]

    return mark


@pytest.mark.parametrize(
    ("copies", "share"),
    [
        (["Abcd"], 0),
        (["Abdc"], 0),
        (["abcd"], 0),
        (["A", "B", "C", "D"], 0),
        (["Cabd"], 1),
        (["abdc"], 1),
        (["A", "C"], 1),
        (["C", "A", "?"], 0),
    ],
)
def test_only_one_choice_counts(choose, copies, share):
    mark = choose(*copies)
    assert mark.share == share and "only one counts" in mark.note


HALF = "def half(x):\n    ### BEGIN SOLUTION\n    return x / 2\n    ### END SOLUTION"
TESTED = {
    "right": (["def half(x): return x / 2"], 1, ""),
    "wrong": (["def half(x): return x // 2"], 0, "Line 2 of the test raises AssertionError: Odd"),
    "spoilt below": (["def half(x): return x / 2", "def half(x): pass"], 1, ""),
    "deleted, and not taken from the instructor": ([], 0, "NameError"),
    "a locked cell changed": (["def half(x): return x // 2", "ODD = 4"], 0, "Odd"),
}


@pytest.mark.parametrize(("sources", "share", "hint"), TESTED.values(), ids=TESTED)
def test_an_instructors_own_test_cell_is_run(marker, tmp_path, sources, share, hint):
    def cell(source, name, **grading):
        return v4.new_code_cell(source, metadata={"nbgrader": {"grade_id": name, **grading}})

    test = "assert half(4) == 2\nassert half(ODD) == ODD / 2, 'Odd'"
    cells = [cell("ODD = 3", "odd"), cell(HALF, "half", solution=True)]
    own = write_lab(tmp_path / "source", *cells, cell(test, "own", grade=True, points=5))
    mine = [cell(source, "odd" if "ODD" in source else "half") for source in sources]
    write_lab(tmp_path / "learner", *mine, cell("pass", "own"))
    lab = Source(own.path, own.folder)
    here = marks.Marker([lab], marks.LIMITS)
    here._try = marker._try
    here.prepare(lab)
    mark = here.mark(learner(tmp_path / "learner"))[0].marks["own"]
    assert (mark.share, hint in mark.hint) == (share, True), mark.hint


def test_a_new_notebook_with_nothing_but_the_answer_is_marked(marker, lab, tmp_path):
    new = v4.new_notebook(cells=[v4.new_code_cell(solution_of(lab, PROGRAM))])
    (tmp_path / "Untitled.ipynb").write_text(json.dumps(new))
    assert marker.mark(learner(tmp_path))[1].marks[PROGRAM].share == 1
