"""A notebook's file, from top to bottom."""

import json

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import lablib
from streamsan.notebook.file import trace_notebook
from tests.notebook.test_cells import DOWNLOAD, SET_UP


@pytest.fixture
def save(tmp_path):
    def write(*cells):
        cells = [new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        nbformat.write(new_notebook(cells=cells), tmp_path / "mine.ipynb")
        return tmp_path / "mine.ipynb"

    return write


def check(path):
    return lablib.check(trace_notebook(path).program)


def test_a_finding_names_its_cells_as_run_all_numbers_them_and_its_fix_is_tried(save, tmp_path):
    (tmp_path / "beside.py").write_text("FIRST = 0")
    opening = "%load_ext streamsan\n%matplotlib inline\nfrom beside import FIRST\nopen('beside.py')"
    path = save(opening, new_markdown_cell("Text"), "", SET_UP, DOWNLOAD, "%%time\nhost[FIRST]")
    before, report = path.read_bytes(), check(path)
    (finding,) = report.as_data()["findings"]
    assert finding["sites"] == [
        {"file": "mine.ipynb", "cell": 3, "line": 1},
        {"file": "mine.ipynb", "cell": 4, "line": 2},
    ]
    assert (finding["example"]["expected"], finding["example"]["got"]) == ([1], [0])
    assert finding["fix"]["checked"] and not report.gaps
    assert path.read_bytes() == before


def test_an_error_ends_the_run_unless_its_cell_is_tagged(save):
    def tagged(tag):
        return new_code_cell("1 / 0", metadata={"tags": [tag]})

    assert check(save(SET_UP, tagged("raises-exception"), tagged("skip-execution")))
    data = check(save(SET_UP, "y = 1\n1 / 0", DOWNLOAD, "host[0]")).as_data()
    assert data["failed"] and (data["stopped"]["cell"], data["stopped"]["line"]) == (2, 2)
    assert check(save(SET_UP, "y = 1\nif y")).stop.site[:2] == ("<cell [2]>", 2)


def test_both_answers_of_a_poll_are_tried(save):
    polls = "if not side.done:\n    host[0]"
    assert check(save(SET_UP, DOWNLOAD, polls)).verdict == "race"
    in_later_cell = "if done:\n    x.set(host, stream=side)\n    host[0] = 1"
    assert check(save(SET_UP, DOWNLOAD, "done = side.done", in_later_cell)).verdict == "race"


def test_a_notebook_that_was_saved_on_windows_or_exported_gives_the_same(save, tmp_path):
    path = save(SET_UP, DOWNLOAD, "host[0]")
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert check(path).verdict == "race"
    magic = "get_ipython().run_line_magic('matplotlib', 'inline')"
    (tmp_path / "mine.py").write_text(f"{magic}\n{SET_UP}{DOWNLOAD}\nhost[0]\n")
    assert check(tmp_path / "mine.py").findings[0].lines == (7, 8)


def test_a_broken_file_and_another_language_are_refused(save):
    path = save("1")
    in_r = json.loads(path.read_text())
    in_r["metadata"]["kernelspec"] = {"name": "ir", "display_name": "R", "language": "R"}
    for text, cause in ("<<<<<<< HEAD", "cannot be read"), (json.dumps(in_r), "notebook in R"):
        path.write_text(text)
        with pytest.raises(lablib.LabError, match=cause):
            trace_notebook(path)
