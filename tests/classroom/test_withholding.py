"""What a learner gets of a lab that is a single notebook."""

import re
import shutil
from contextlib import chdir

import nbformat
import numpy as np
import pytest

from lablib.classroom import Course, originals, workspace
from lablib.classroom.cells import BrokenLab, Cell, cells_of
from lablib.classroom.copies import blank_copy
from lablib.classroom.course import SHIPPED, Lab
from lablib.classroom.exercises import Mark
from lablib.classroom.predictions import Question, Reveal
from lablib.cli import main
from lablib.errors import BadValue
from lablib.recordings import format, store
from tests import doubles, shell
from tests.courses import code, prose, write_lab

IMPORTS = "import lablib\nfrom lablib.classroom import *"
SAMPLE = "01_refilling_a_buffer.ipynb"


def start(folder, *options):
    return main(["start", "--no-server", str(folder), *map(str, options)])


def shown(notebook, sort, edit=("", "")):
    """The values of that type which the notebook shows, as it is but for the edit."""
    cells = nbformat.read(notebook, 4).cells
    with chdir(notebook.parent):
        values = shell.values([Cell("", c.source.replace(*edit), c.cell_type) for c in cells])
    return [value for value in values if isinstance(value, sort)]


def everything_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def course(tmp_path):
    assert main(["new", str(tmp_path / "mon cours")]) == 0
    return tmp_path / "mon cours"


@pytest.fixture
def mine(tmp_path):
    return tmp_path / "my work"


def test_the_new_course_is_solved_for_the_instructor_and_not_for_the_learner(course, mine):
    assert start(mine, "--course", course) == 0
    assert [mark.passed for mark in shown(course / SAMPLE, Mark)] == [True, True]
    assert [mark.passed for mark in shown(mine / SAMPLE, Mark)] == [False, False]
    assert "event_synchronize" not in (mine / SAMPLE).read_text()
    assert "event_synchronize" in (mine / "solutions" / SAMPLE).with_suffix(".md").read_text()
    cells = cells_of(Course(course).lab("1").notebook, SAMPLE)
    whole = [statement for cell in cells for statement in cell.statements]
    assert originals.value_after(whole, "download").title == "the way back"


def test_a_forgotten_option_and_a_misnamed_lab_are_told(course, mine, capsys, monkeypatch):
    (course / "week2.ipynb").write_bytes((course / SAMPLE).read_bytes())
    before = everything_in(course)
    monkeypatch.chdir(course)
    assert start(course) == 1 and everything_in(course) == before
    assert "add: --course ." in capsys.readouterr().err
    assert start(mine, "--course", course) == 0
    assert "week2.ipynb is no lab" in capsys.readouterr().err


def test_new_replaces_nothing(course):
    (course / SAMPLE).write_text("my work")
    assert main(["new", str(course)]) == 0
    assert (course / SAMPLE).read_text() == "my work"


@pytest.mark.parametrize(
    ("options", "judged", "answer"),
    [([1, 2, 3], 1, "1"), (["a", "b"], np.True_, "b"), (["a", "b"], ("b", "So."), "b")],
)
def test_a_judge_gives_an_option_or_its_index(options, judged, answer):
    assert Question("?", options, lambda _: judged).reveal().answer == answer
    with pytest.raises(BadValue, match="gave -1, which is not an option"):
        Question("?", options, lambda _: -1).reveal()


def test_a_prediction_is_judged_by_the_instructors_program(course, mine):
    start(mine, "--course", course)
    edit = ("cuda.memcpy_async(device, host, stream=stream)", "cuda.memcpy(device, host)")
    (reveal,) = shown(mine / SAMPLE, Reveal, edit)
    assert (reveal.heading, reveal.answer) == ("The checker says", "race")
    assert "Your edit of it gave: safe" in reveal.edit


@pytest.mark.parametrize(
    "cells",
    [
        ['# SECRET\nq = Question("?", ["a", "b"], lambda _: 1, "SECRET")  # SECRET'],
        ['WHY = "SECRET"\ndef judge(_): return "b", WHY', 'q = Question("?", ["a", "b"], judge)'],
        ['def make(w): return Question("?", ["a", "b"], bool, w)', 'q = make("SECRET")'],
        ['from lablib.classroom import Question as Q\nq = Q("?", ["a", "b"], bool, "SECRET")'],
        ['%%time\nn = 1; q = Question("?", ["a", "b"], lambda _: n, "SECRET")\r\nq.ask()'],
        ['q, = [Question("?", ["a", "b"], bool, why) for why in ["SECRET"]]'],
    ],
)
def test_a_question_works_without_showing_its_definition(tmp_path, mine, cells):
    lab = write_lab(tmp_path / "labs", *map(code, [IMPORTS, *cells, "q.reveal(1)"]))
    start(mine, "--course", lab.folder)
    assert "SECRET" not in (mine / lab.path.name).read_text()
    assert [reveal.answer for reveal in shown(mine / lab.path.name, Reveal)] == ["b"]


@pytest.mark.parametrize(
    ("cell", "left"),
    [
        (
            code("def f():\n    ### BEGIN SOLUTION\n    SECRET\n    ### END SOLUTION"),
            ["def f():\n    ...  # your code here"],
        ),
        (
            code("d = {0: 0,\n  # begin solution\n  1: SECRET\n  #END SOLUTION\n}"),
            ["d = {0: 0,\n  # your code here\n}"],
        ),
        (code("f()\n### BEGIN HIDDEN TESTS\nSECRET\n### END HIDDEN TESTS"), ["f()"]),
        (prose("=== BEGIN SOLUTION ===\nSECRET\n=== END SOLUTION ==="), ["*Your answer here.*"]),
        (code("### BEGIN SOLUTION\nx.mark(SECRET)\n### END SOLUTION"), []),
        (code("SECRET", "solution"), []),
        (code("q = Question(SECRET)", "solution"), []),
        (prose("SECRET", "solution"), []),
    ],
)
def test_a_withheld_solution_is_in_no_file(tmp_path, mine, cell, left):
    lab = write_lab(tmp_path / "labs", code("x.mark(0)"), cell)
    start(mine, "--course", lab.folder, "--no-solutions")
    assert [cell.source for cell in Lab(mine / lab.path.name).notebook.cells[1:]] == left
    assert not any(b"SECRET" in content for content in everything_in(mine).values())


@pytest.mark.parametrize(
    "source",
    [
        "### BEGIN SOLUTION\nSECRET",
        "SECRET\n### END SOLUTION",
        "x = 1  ### BEGIN SOLUTION\nSECRET  ### END SOLUTION",
        "q = Question(why='SECRET'",
        "### BEGIN SOLUTION\nright = 1\n### END SOLUTION\nx = Exercise('x', right)",
    ],
)
def test_a_cell_whose_answers_cannot_be_cut_out_is_refused(tmp_path, source):
    lab = write_lab(tmp_path, code(source))
    with pytest.raises(BrokenLab, match=r"01_lab.ipynb, cell 1"):
        blank_copy(lab)


def test_a_reference_that_only_a_solution_shares_is_hidden(tmp_path):
    cells = code("def right(): SECRET"), code("x = Exercise('x', right)")
    lab = write_lab(tmp_path, *cells, code("x.mark(right)", "solution"))
    assert "SECRET" not in str(blank_copy(lab))


def test_a_name_may_be_used_again_for_another_exercise_or_a_parameter(tmp_path):
    exercise = code("x = Exercise('x', lambda answer: [n for n in answer])")
    starter = code("### BEGIN SOLUTION\nanswer = n = 1\n### END SOLUTION\nx.mark(answer)")
    cells = write_lab(tmp_path, *(code(c.source) for c in [exercise, starter] * 2)).cells
    assert [cell.tags for cell in cells] == [(), ("exercise",)] * 2


def test_each_question_of_one_name_has_its_own_experiment(tmp_path):
    cells = [code(f"q = CheckerQuestion('?')\nq.reveal({name})") for name in ("one(7)", "two(8)")]
    first, second = (str(cell.lessons) for cell in write_lab(tmp_path, *cells).cells)
    assert "one(7)" in first and "two(8)" in second


def test_learners_get_the_files_that_a_lab_names_and_no_others(tmp_path, mine):
    given = ["helpers.py", "more.py", "data/a.csv", "b c.txt", "my plot.png", "part-1.npy"]
    given += ["figs/a.png", "figs/b c.png"]
    private = ["answers.py", "marks.csv", "homework/source/01_lab.ipynb", "instructor/a.md"]
    private += ["figs/answer.png"]
    lab = write_lab(
        tmp_path / "labs",
        prose("Do the homework. ![](my%20plot.png) [Notes](instructor/a.md) `f[0](a.b)`"),
        prose('![](./figs/a.png) <img src="figs/b c.png">'),
        code("import os, helpers\nopen('data/a.csv'), open('b c.txt')"),
        code("import answers", "solution"),
        kernelspec={"name": "conda-env-mine", "display_name": "mine"},
    )
    for name in given + private:
        (lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / name).write_text("from more import *")
    (lab.folder / "course.toml").write_text('files = ["part-*.npy"]')
    start(mine, "--course", lab.folder, "--no-solutions")
    assert set(everything_in(mine)) == {*given, lab.path.name, workspace.ORIGIN.as_posix()}
    assert Lab(mine / lab.path.name).cells[0].source.endswith("png) Notes `f[0](a.b)`")
    assert Lab(mine / lab.path.name).notebook.metadata.kernelspec.name == "python3"


def test_picked_labs_may_share_a_number_and_link_to_no_missing_file(course, mine):
    (course / "course.toml").write_text('pick = ["00", 1, "2"]', encoding="utf-16")
    assert [lab.is_shipped for lab in Course(course).labs(["01"])] == [False, True]
    assert Course(course).lab("01_two_clocks").folder == course
    start(mine, "--course", course, "--no-solutions")
    text = "".join(path.read_text(encoding="utf-8") for path in mine.glob("*.ipynb"))
    links = set(re.findall(r"\]\((?!http)([\w/.-]+)\)", text))
    assert {"calls.md", "images/staging.png", "01_two_clocks.ipynb"} <= links
    assert links <= set(everything_in(mine))
    assert "`solutions`" not in text and "Next: 03" not in text


@pytest.mark.parametrize(
    "settings", ["pick = [", 'pick = "02"', 'pick = ["77"]', "picks = []", 'files = ["../*"]']
)
def test_a_bad_setting_is_named(course, mine, capsys, settings):
    (course / "course.toml").write_text(settings)
    assert start(mine, "--course", course) == 1
    assert "course.toml" in capsys.readouterr().err


@pytest.mark.slow
def test_an_edited_copy_of_a_shipped_lab_is_judged_by_its_own_experiment(tmp_path, mine):
    cells = SHIPPED.lab("03").notebook.cells[:7]
    wait = ("wait=False", "wait=True")
    edited = [code(c.source.replace(*wait)) for c in cells if c.cell_type == "code"]
    lab = write_lab(tmp_path / "labs", *edited, name="3_mine.ipynb")
    start(mine, "--course", lab.folder)
    assert (mine / "solutions" / "3_mine.py").is_file()
    # In a process of its own, since the question is shared with the shipped lab.
    script = """
        import sys, pathlib
        from tests.classroom.test_withholding import Reveal, shown
        for edit in [("", ""), ("wait=True", "wait=False")]:
            (reveal,) = shown(pathlib.Path(sys.argv[1]), Reveal, edit)
            print(reveal.answer, "gave: nearly all" in reveal.edit)
    """
    with doubles.python(script, mine / lab.path.name) as process:
        assert process.stdout.read().splitlines() == ["none False", "none True"]


def test_withholding_is_remembered_and_deletes_nothing(mine, capsys):
    assert start(mine, "--no-solutions") == start(mine) == 0
    assert not (mine / "solutions").exists()
    assert start(mine, "--solutions") == 0
    before = everything_in(mine / "solutions")
    assert start(mine, "--no-solutions") == 0
    assert everything_in(mine / "solutions") == before != {}
    assert "are older" not in capsys.readouterr().out


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_copy_that_lost_its_hidden_files_still_withholds(course, mine, is_ours):
    start(mine, "--no-solutions", *[] if is_ours else ["--course", course])
    shutil.rmtree(mine / ".lablib")
    before = set(everything_in(mine))
    with chdir(mine):
        assert main(["start", "--no-server"]) == 0
    assert set(everything_in(mine)) - {workspace.ORIGIN.as_posix()} == before


def test_a_notebook_from_another_course_does_not_take_a_copy_over(course, mine, tmp_path):
    start(mine)
    start(tmp_path / "other", "--course", course, "--no-solutions")
    shutil.copy(tmp_path / "other" / SAMPLE, mine)
    assert workspace.Origin.of(mine) == workspace.Origin()


@pytest.mark.slow
def test_a_copy_stays_with_its_course_even_after_that_has_moved(course, mine, tmp_path):
    start(mine, "--course", course, "--no-solutions")
    before = everything_in(mine)
    other = shutil.copytree(course, tmp_path / "other")
    assert (start(mine), start(mine, "--course", other)) == (0, 1)
    shutil.rmtree(course)
    assert start(mine) == 0
    assert everything_in(mine) == before
    assert start(mine, "--course", other) == 0
    assert set(everything_in(mine)) == set(before)
    workspace.lay_out(tmp_path / "ours")
    with pytest.raises(BadValue, match="copy of the shipped course"):
        workspace.lay_out(tmp_path / "ours", Course(other))


def test_coming_back_brings_what_is_new_and_names_what_is_older(course, mine, capsys):
    format.save(doubles.recording(gpu="First"), course / store.OF_A_COURSE)
    start(mine, "--course", course)
    format.save(doubles.recording(gpu="Second"), course / store.OF_A_COURSE)
    (course / SAMPLE).write_text((course / SAMPLE).read_text().replace("only queues", "queues"))
    write_lab(course, prose("# More"), name="02_more.ipynb")
    start(mine)
    said = capsys.readouterr().out
    assert "Added 02_more.ipynb" in said and f"  {SAMPLE}" in said
    assert "only queues" in shown(mine / SAMPLE, Reveal)[0].why
    with chdir(mine):
        assert [each.machine.gpu for each in store.in_use()][:-1] == ["Second"]


def test_a_copy_for_colab_needs_no_other_file(course, tmp_path):
    address, out = "https://example.org/a/b.git", tmp_path / "colab"
    assert main(["colab", address, f"--course={course}", f"--out={out}", "--no-solutions"]) == 0
    assert list(everything_in(out)) == [SAMPLE]
    assert "event_synchronize" not in (out / SAMPLE).read_text()
    assert shown(out / SAMPLE, Reveal, ("%pip", "#"))[0].answer == "race"


def test_tags_are_inferred(course):
    tags = [cell.tags for cell in Course(course).lab("1").cells if cell.tags]
    asked = ["experiment", "question", "no-handout", "reveal"]
    exercise = ["exercise-statement", "exercise"]
    assert tags == [(tag,) for tag in ["opening", "lead-in", *asked, *exercise * 2, "remember"]]
    for lab in SHIPPED.labs():  # One of them marks an answer twice.
        written = [tuple(cell.metadata.get("tags", [])) for cell in lab.notebook.cells]
        assert [cell.tags for cell in lab.cells] == written
