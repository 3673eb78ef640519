"""No solution leaves with a release, by any of the four ways out."""

import base64
import io
import os
import re
import runpy
import shutil
import sys
import zipfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import nbformat
import pytest
from traitlets.config import Config

pytest.importorskip("nbgrader")

from nbgrader.converters import GenerateAssignment

from lablib.classroom import Choices, Course, copies
from lablib.classroom.cells import BrokenLab
from lablib.classroom.course import SHIPPED
from lablib.classroom.exercises import Mark
from lablib.classroom.grading.assignment import Assignment
from lablib.cli import main
from tests import doubles
from tests.classroom.test_withholding import everything_in, shown
from tests.courses import code, prose, write_lab

LAB = "01_lab.ipynb"
IMPORTS = "import lablib\nimport numpy as np\nfrom lablib.classroom import *"
WAYS = ["assign", "start", "colab", "hub"]


def release(way, course, folder):
    """Gives the folder that learners get, and the exit status or the hub's message."""
    folder.mkdir(exist_ok=True)
    if way == "hub":
        variables = {"LABLIB_COURSE": str(course), "LABLIB_SOLUTIONS": "no"}
        with chdir(folder), mock.patch.dict(os.environ, variables):
            try:
                runpy.run_path(doubles.ROOT / "hub/jupyterhub_config.py", {"get_config": Config})
            except SystemExit as refusal:
                print(refusal, file=sys.stderr)
                return folder / "served" / course.name, 1
        return folder / "served" / course.name, 0
    arguments = {
        "assign": [folder],
        "start": [folder, "--no-server", "--no-solutions"],
        "colab": ["https://example.org/a/b.git", "--out", folder, "--no-solutions"],
    }[way]
    status = main([way, *map(str, arguments), "--course", str(course)])
    return folder / "release/labs" if way == "assign" else folder, status


def all_bytes(folder):
    """Every name and every byte, with those of the archive inside a notebook for Colab."""
    files = everything_in(folder)
    for packed in re.findall(rb'files = \\"([\w+/=]+)', b"".join(files.values())):
        with zipfile.ZipFile(io.BytesIO(base64.b64decode(packed))) as archive:
            files |= {name: archive.read(name) for name in archive.namelist()}
    return b"\n".join(name.encode() + b"\n" + content for name, content in files.items())


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def graded(cell, name, **roles):
    plain = dict.fromkeys(["grade", "solution", "locked", "task"], False)
    cell.metadata["nbgrader"] = {"grade_id": name, "schema_version": 3, **plain, **roles}
    return cell


def marked(text, indent="", comment="###", kind="SOLUTION"):
    lines = [f"{comment} BEGIN {kind}", text, f"{comment} END {kind}"]
    return "".join(f"{indent}{line}\n" for line in lines)


KINDS = """
    module kernel comment docstring html_comment module_comment reference constant loop formula
    imported helper module_reference answer_cell written_answer output cell_metadata
    notebook_metadata checkpoint pycache backup written written_whole hidden_test test_module
    prose picture attachment
"""
FILES = {
    "helpers.py": "# As in sketch.py\ndef step(x):\n" + marked("return 'SECRET_module'", "    "),
    "kernel.cu": "void f() {\n" + marked("SECRET_kernel();", "  ", "//") + "}",
    "answers.py": "SECRET_comment = 1",
    "notes.txt": "SECRET_docstring",
    "draft.md": "SECRET_html_comment",
    "sketch.py": "SECRET_module_comment = 1",
    "formulas.py": "def cube(n):\n    SECRET_imported = n**3\n    return SECRET_imported",
    "quiz.py": """\
from lablib.classroom import Exercise, examples
UNIT = "ms"
def SECRET_module_reference(n): return n + 70
later = Exercise("later", examples([((n,), SECRET_module_reference(n), "") for n in (1, 2)]))
""",
    "oracle.py": "SECRET_test_module = 1",
    "tools/__init__.py": "",
    "tools/.ipynb_checkpoints/a-checkpoint.py": "SECRET_checkpoint",
    "tools/__pycache__/a.cpython-311.pyc": "SECRET_pycache",
    "tools/a.py~": "SECRET_backup",
    "made.py": "SECRET_written_whole = 1",
    "images/key.svg": "SECRET_picture",
    "images/plain.svg": "<svg/>",
}


def cells():
    ran = code("1 + 1")
    ran.outputs = [nbformat.v4.new_output("stream", text="SECRET_output")]
    ran.metadata["history"] = ["SECRET_cell_metadata"]
    pasted = prose("Look. <!-- draft.md -->")
    pasted.attachments = {"a.txt": {"text/plain": "SECRET_attachment"}}
    hidden = marked("import oracle\nassert 'SECRET_hidden_test'", kind="HIDDEN TESTS")
    return [
        code(f"{IMPORTS}\nimport helpers, quiz, tools\nfrom formulas import cube"),
        code('def source():\n    """See notes.txt."""\n    return open("kernel.cu")  # answers.py'),
        code("""
            SECRET_constant = 1e6
            def SECRET_reference(size, speed): return size / speed / SECRET_constant
            cases = []
            for SECRET_loop in [(10**9, 50), (10**6, 2)]:
                cases.append((SECRET_loop, SECRET_reference(*SECRET_loop), "Do not round."))
            link = Exercise("link", examples(cases))
            link.mark(lambda size, speed: 0)
        """),
        code("""
            total = Exercise("total", examples(
                [((SECRET_formula,), SECRET_formula.sum(), "Add.") for SECRET_formula in np.eye(2)]
            ))
            total.mark(lambda values: 0)
        """),
        code("""
            def SECRET_helper(title, f): return Exercise(title, examples([((3,), f(3), "Cube.")]))
            cubes = SECRET_helper("cubes", cube)
            cubes.mark(lambda n: 0)
        """),
        code("quiz.later.mark(lambda n: 0 and quiz.UNIT)"),
        code("""
            kinds = Exercise("kinds", choices(["pinned", "paged"], {"a": ("pinned", "Overlap?")}))
            kinds.mark({"a": "paged"})
        """),
        graded(code("SECRET_answer_cell = 1"), "code", solution=True),
        graded(prose("SECRET_written_answer"), "words", solution=True, grade=True, points=1),
        graded(code("def frame():\n" + marked("return 1", "    ")), "frame", solution=True),
        graded(code(f"assert True\n{hidden}"), "test", grade=True, locked=True, points=1),
        code("%%writefile part.py\n" + marked("SECRET_written = 1")),
        code("%%writefile made.py\nSECRET_written_whole = 1", "solution"),
        code("print('made.py')"),
        prose(marked("SECRET_prose ![](images/key.svg)", comment="===")),
        ran,
        pasted,
    ]


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("instructor") / "course"
    write_lab(folder, *cells(), toolbox={"last": "SECRET_notebook_metadata"})
    write_files(folder, FILES)
    return folder


@pytest.fixture(scope="module")
def releases(course, tmp_path_factory):
    made = {}
    for way in ["start", "hub", "colab", "assign"]:
        made[way], status = release(way, course, tmp_path_factory.mktemp(way))
        assert status == 0
    return made


@pytest.mark.parametrize("kind", KINDS.split())
def test_a_solution_is_in_no_byte_of_any_release(course, releases, kind):
    secret = re.compile(rf"SECRET_{kind}\b".encode())
    assert secret.search(all_bytes(course))
    assert [way for way in WAYS if secret.search(all_bytes(releases[way]))] == []


@pytest.mark.parametrize("way", WAYS)
def test_what_is_no_solution_stays(releases, way):
    given = all_bytes(releases[way])
    for text in [b"def step(x):\n    ...  # your", b"void f() {", b"def frame():", b"UNIT = "]:
        assert text in given


@pytest.mark.parametrize("way", WAYS)
def test_the_right_choices_cannot_be_read(releases, way):
    given = all_bytes(releases[way])
    assert given.count(b"pinned") == 1  # Among those that are offered.
    assert (b"Overlap?" in given) == (way != "assign")


def test_computed_cases_and_digests_mark_as_the_instructors_code_does(releases, tmp_path):
    mine = shutil.copytree(releases["start"], tmp_path / "mine")
    with mock.patch("sys.path", [str(mine), *sys.path]):
        link, total, cubes, later, kinds = marks = shown(mine / LAB, Mark)
    for module in ("helpers", "quiz", "tools"):
        del sys.modules[module]
    assert not any(mark.passed for mark in marks)
    assert "Do not round." in link.hint and "Overlap?" in kinds.hint
    answers = [lambda a, b: a / b / 1e6, sum, lambda n: n**3, lambda n: n + 70]
    for mark, answer in zip([link, total, cubes, later], answers, strict=True):
        assert mark.exercise.hint_for.are_met_by(answer)
    assert kinds.exercise.mark({"a": "Pinned"}).passed


def exercise_in(folder, name):
    scope = runpy.run_path(next(folder.glob(f"lessons/{name}-*.py")), {**names_of(IMPORTS)})
    return scope[name]


def names_of(source):
    exec(source, scope := {})
    return scope


def test_an_assignment_judges_choices_only_at_grading(releases):
    given = exercise_in(releases["assign"], "kinds")
    right, wrong = given.mark({"a": "pinned"}), given.mark({"a": "paged"})
    assert repr(right) == repr(wrong) == "Answer noted: kinds. It is marked after you hand it in."
    assert not right.passed and "choose one of" in repr(given.mark({"a": "?"}))
    source = Assignment.open(releases["assign"].parents[1]).folder("source")
    whole = exercise_in(source, "kinds")
    assert [whole.mark({"a": pick}).passed for pick in ("pinned", "paged")] == [True, False]
    assert b"SECRET_hidden_test" in all_bytes(source) and (source / "oracle.py").is_file()


def test_no_shipped_lab_sets_choices_whose_mark_would_tell_them_in_an_assignment():
    for lab in SHIPPED.labs():
        lines = [s for cell in lab.cells for s in cell.statements]
        scope = names_of("\n".join(s.code for s in lines if s.is_import and "lesson" in s.sets))
        exercises = [eval(name, scope) for s in lines for name, _ in s.calls("mark")]
        assert exercises and not any(isinstance(e.hint_for, Choices) for e in exercises)


@pytest.mark.filterwarnings("ignore:Object of type")  # nbgrader's own use of SQLAlchemy.
def test_nbgraders_own_command_makes_the_same_release(releases, tmp_path):
    assignment = Assignment.open(shutil.copytree(releases["assign"].parents[1], tmp_path / "week"))
    assignment.course.assignment_id = "labs"
    GenerateAssignment(coursedir=assignment.course, config=assignment.config, force=True).start()
    assert everything_in(assignment.folder("release")) == everything_in(releases["assign"])


def test_with_the_solutions_a_module_is_cut_and_its_whole_text_is_among_them(course):
    files = {str(name): text for name, text in copies.learner_files(Course(course)).items()}
    assert b"SECRET_module'" not in files["helpers.py"]
    assert files["solutions/helpers.py"].decode() == FILES["helpers.py"]


GIVEAWAYS = {
    "cell 7: `again`": "def again(x): return 2 * x",
    "cell 8: `sheet`": "sheet = {'a': 'x'}",
    "cell 9: `count`": "count = 42",
    "cell 10: `written`": "%%writefile w.py\ndef written(x): return x + x",
    "cell 11: `table`": "table = {'a': ('x', 'A hint.')}",
    "cell 12: `part`": "import functools, operator\npart = functools.partial(operator.mul, 2)",
}
SET = [
    f"{IMPORTS}\nimport helpers",
    'twice = Exercise("", examples([((2,), 4, ""), ((5,), 10, "")]))\n'
    "def mine(x): return 0\ntwice.mark(mine)",
    'pick = Exercise("", choices(["x", "y"], {"a": ("x", "")}))\npick.mark({"a": "?"})',
    'many = Exercise("", lambda n: None if n == 42 else "No.")\ncount = 0\nmany.mark(count)',
    'def right(x): return -x\nturn = Exercise("", lambda f: None if f(3) == right(3) else "No.")\n'
    "turn.mark(mine)",
]


@pytest.fixture(scope="module")
def careless(tmp_path_factory):
    folder = tmp_path_factory.mktemp("careless") / "course"
    write_lab(folder, prose("Gone.", "solution"), *map(code, [*SET, *GIVEAWAYS.values()]))
    write_lab(folder, prose("```python\ndef quoted(n): return n * 2\n```"), name="02_next.ipynb")
    write_files(folder, {"helpers.py": "def double(x): return x << 1"})
    return folder


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.sweep(every=4)
def test_whatever_solves_an_exercise_is_named_and_the_earlier_release_stays(
    careless, tmp_path, capsys, way
):
    course = write_lab(tmp_path / "course", code("x.mark(0)")).folder
    assert release(way, course, tmp_path / "out")[1] == 0
    before = everything_in(tmp_path / "out")
    shutil.copytree(careless, course, dirs_exist_ok=True)
    assert release(way, course, tmp_path / "out")[1] == 1
    told = capsys.readouterr().err
    others = ["helpers.py: `double`", "02_next.ipynb, cell 1: `quoted`", "cell 6: `right`"]
    for place in [*GIVEAWAYS, *others]:
        assert f"{place} gives away the solution" in told
    assert told.count("gives away") == len(GIVEAWAYS) + len(others)
    assert everything_in(tmp_path / "out") == before


@pytest.mark.parametrize(("body", "is_refused"), [("-(-n // 4)", True), ("1", False)])
@pytest.mark.parametrize("place", ["cell 1", "helpers.py"])
@pytest.mark.sweep(every=4)
def test_a_function_that_passes_a_test_cell_is_refused(tmp_path, place, body, is_refused):
    left_over = f"def pages(n): return {body}"
    test = "assert pages(1)\n### BEGIN HIDDEN TESTS\nassert pages(5) == 2\n### END HIDDEN TESTS"
    write_lab(
        tmp_path,
        code(left_over if place == "cell 1" else "import helpers"),
        graded(code("def pages(n): return (n + 3) // 4"), "pages", solution=True),
        graded(code(test), "test", grade=True, locked=True, points=1),
    )
    write_files(tmp_path, {"helpers.py": left_over})
    if is_refused:
        with pytest.raises(BrokenLab, match=f"{place}.*`pages` passes the test in .*cell 3"):
            copies.learner_files(Course(tmp_path), solutions=False)
    else:
        assert copies.learner_files(Course(tmp_path), solutions=False)


def test_a_folder_that_goes_whole_loses_its_solutions_and_the_instructors_part(tmp_path):
    write_lab(tmp_path, code("open('data/notes.txt')"))
    write_files(tmp_path, {"data/instructor/key.txt": "SECRET"})
    (tmp_path / "data/notes.txt").write_text(f"Kept.\n{marked('SECRET')}", encoding="utf-16")
    files = copies.learner_files(Course(tmp_path), solutions=False)
    assert files[Path("data/notes.txt")].decode("utf-16").strip() == "Kept."
    assert Path("data/instructor/key.txt") not in files


def test_a_program_or_real_code_that_lacks_its_marks_is_refused(tmp_path):
    main(["new", str(tmp_path)])
    (lab,) = tmp_path.glob("*.ipynb")
    lab.write_text(re.sub("### (BEGIN|END) SOLUTION", "", lab.read_text()))
    with pytest.raises(BrokenLab, match=r"(?s)`my_refill\(\)` gives away.*`doubled` gives away"):
        copies.learner_files(Course(tmp_path), solutions=False)


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ('x = Exercise("", lambda p: choices(["a"], {"b": ("a", "")})(p))', "cannot be taken out"),
        ('x = Exercise("", examples([((1,), absent(1), "")]))', "raises NameError"),
        (
            "def stop(n): raise SystemExit\ndef f(n):\n"
            + marked("return n", "    ")
            + 'x = Exercise("", examples([((1,), f(1), "")]))\nx.mark(stop)\nx.mark(f)',
            "`f` solves the exercise x even with its solution cut out",
        ),
    ],
)
@pytest.mark.sweep(every=4)
def test_answers_that_cannot_be_taken_out_are_refused(tmp_path, definition, reason):
    write_lab(tmp_path, code(IMPORTS), code(definition))
    with pytest.raises(BrokenLab, match=f"cell 2.*{reason}"):
        copies.learner_files(Course(tmp_path), solutions=False)
