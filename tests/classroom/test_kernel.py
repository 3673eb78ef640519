"""Labs in a real kernel: what it visits, what it keeps apart, and how it fails."""

import json
import sys

import pytest

from lablib.classroom import recorder
from lablib.classroom.cells import BrokenLab, Cell
from lablib.classroom.kernel import kernel_for
from lablib.classroom.observer import Observer
from lablib.classroom.refresh import executed, refresh
from lablib.classroom.walk import visit_everything
from lablib.errors import BadValue
from lablib.recordings import lookup
from lablib.views import choices
from tests.courses import code, prose, write_lab

SET_UP = """
    import asyncio, lablib
    from lablib.classroom import explore

    @lablib.experiment
    def echo(text):
        return text
"""


def test_the_recorder_reaches_everything_whatever_ipython_syntax_a_cell_has(tmp_path):
    lab = write_lab(
        tmp_path,
        code(SET_UP),
        code(""),
        code("!echo hello\n%time echo('timed')"),
        code("await asyncio.sleep(0)\necho('awaited')"),
        code("display(explore(lambda text: echo(text).value, text=['first', 'second']))\nNone"),
        code("kept = 'A1'\necho(kept).value"),
        prose("Change `A` to `B`, and change `1` to `2`."),
        code("echo(f'still {kept}')"),
    )
    lab.solutions.parent.mkdir()
    lab.solutions.write_text(code(SET_UP).source + "\necho('solved')")
    asked = {request.arguments["text"] for request in recorder.requests_of(lab).values()}
    assert asked == {
        *["timed", "awaited", "first", "second", "A1", "A2", "B1", "B2", "solved"],
        "still A1",
    }


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with kernel_for(write_lab(tmp_path_factory.mktemp("labs")), lookup.look_up) as running:
        running.run(Cell("set-up", code(SET_UP).source))
        yield running


@pytest.mark.parametrize(
    ("cells", "error", "message"),
    [
        ([code("def (")], BrokenLab, r"cell 2 \(def \(\): it raised SyntaxError"),
        ([code("1 / 0")], BrokenLab, r"cell 2 .*ZeroDivisionError: division by zero"),
        ([code("%absent")], BrokenLab, r"cell 2 .*UsageError"),
        ([code("input()")], BrokenLab, r"cell 2 .*StdinNotImplementedError"),
        ([code("explore(echo, text=[])")], BadValue, r"cell 2 .*has no values. Give it a list"),
        ([code("explore(lambda n: 1 / n, n=[1, 0])")], BrokenLab, r"cell 2 .*ZeroDivisionError"),
        ([code("1 / 2"), prose("Change `2` to `0`.")], BrokenLab, r"cell 2 .* with `0`: it raised"),
        (
            [code("'pinned'"), prose("change `pinned` to `a`"), prose("change `pinned` to `b`")],
            BrokenLab,
            r"cell 4 .*after the edits that were suggested before",
        ),
    ],
)
def test_a_broken_cell_is_named(tmp_path, kernel, cells, error, message):
    lab = write_lab(tmp_path, prose("# Broken"), *cells)
    kernel.call(Observer.take_shown)
    with pytest.raises(error, match=f"01_lab.ipynb, {message}"):
        visit_everything(lab, kernel)


@pytest.mark.parametrize(
    ("source", "seconds", "problem"),
    [
        ("while True: pass", 1, "it did not finish in 1 s"),
        ("import os; os._exit(1)", 60, "the kernel died"),
    ],
)
def test_a_cell_that_hangs_or_ends_the_kernel_is_named(
    tmp_path, monkeypatch, source, seconds, problem
):
    monkeypatch.setattr("lablib.classroom.kernel.CELL_SECONDS", seconds)
    lab = write_lab(tmp_path, code(source))
    expected = pytest.raises(BrokenLab, match=f"01_lab.ipynb, cell 1 .*{problem}")
    with expected, kernel_for(lab) as running:
        running.run(lab.cells[0])


def test_the_kernel_is_this_python_and_leaves_a_learners_picks_alone(tmp_path, monkeypatch):
    spec = tmp_path / "kernels" / "python3" / "kernel.json"
    spec.parent.mkdir(parents=True)
    spec.write_text(json.dumps({"argv": ["absent"], "display_name": "Other", "language": "python"}))
    lab = write_lab(
        tmp_path / "labs",
        code("import sys\nprint(sys.executable)"),
        code("""
            from lablib.views import choices
            print(choices.current().get("q"))
            choices.current().put({"name": "q", "pick": "the kernel's"})
        """),
        kernelspec={"name": "absent", "display_name": "Absent"},
    )
    choices.Choices(lab.path).put({"name": "q", "pick": "the learner's"})
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.setenv("JPY_SESSION_NAME", str(lab.path))

    refresh(lab)

    cells = json.loads(lab.path.read_bytes())["cells"]
    assert [cell["outputs"][0]["text"] for cell in cells] == [[f"{sys.executable}\n"], ["{}\n"]]
    assert choices.Choices(lab.path).get("q")["pick"] == "the learner's"


def test_an_output_that_is_updated_is_saved_in_its_last_state(tmp_path):
    first = code("shown = display(1, display_id=True)\nshown.update(2)")
    lab = write_lab(tmp_path, first, prose("Then"), code("shown.update(3)\n4"))
    cells = executed(lab).cells[::2]
    shown = [(cell.execution_count, cell.outputs[0].data["text/plain"]) for cell in cells]
    assert shown == [(1, "3"), (2, "4")]
