"""What `%%writefile` cells leave in a notebook's folder."""

from pathlib import Path

import pytest
from nbformat import v4

from lablib.classroom.copies import as_bytes
from lablib.classroom.released_code import written_modules
from lablib.classroom.writefile import written_by


def notebook(*sources):
    return v4.new_notebook(cells=[v4.new_code_cell(source) for source in sources])


@pytest.mark.parametrize(
    ("sources", "files"),
    [
        (["%%writefile a.py\nx = 1"], {"a.py": b"x = 1\n"}),
        (["\n%%file  './sub/a.py' \n\nx = 1\n"], {"sub/a.py": b"\nx = 1\n"}),
        (["%%writefile a.py\nx", "%%writefile -a a.py\ny"], {"a.py": b"x\ny\n"}),
        (["%%writefile --append a.py\nx", "%%writefile a.py\ny"], {"a.py": b"y\n"}),
        (["%%writefile ../a.py\nx", "%%writefile /a.py\nx", "%%writefile b/../../a.py\nx"], {}),
        (["%%writefile a.py", "# %%writefile a.py\nx"], {}),
    ],
)
def test_cells_write_in_their_order_and_only_inside_the_folder(sources, files):
    assert written_by(notebook(*sources)) == files


def test_a_cell_of_a_release_appends_to_the_module_beside_it():
    lab = as_bytes(notebook("%%writefile -a a.py\ny"))
    files = {Path("week/01_lab.ipynb"): lab, Path("week/a.py"): b"x\n", Path("a.py"): b"other\n"}
    assert written_modules(files) == {Path("week/a.py"): b"x\ny\n"}
