"""Small courses in temporary folders, and what the shipped one asks for."""

import contextlib
import functools
import io
import runpy
import textwrap

import nbformat
from nbformat import v4

from lablib.classroom import Course, recorder
from lablib.classroom.course import SHIPPED
from tests.classroom import rubrics

requests_of = functools.cache(recorder.requests_of)
"""For the shipped labs, so that a session starts one kernel for each."""


@functools.cache
def marks_in(solutions):
    """The marks that a lab's file of solutions earns."""
    with contextlib.redirect_stdout(io.StringIO()):
        return runpy.run_path(str(solutions))["marks"]


@functools.cache
def solved_marks():
    """A solved mark for each exercise that needs no PyTorch, and for those of `rubrics`."""
    labs = [lab for lab in SHIPPED.labs() if "torch" not in lab.needs]
    marks = [mark for lab in labs for mark in marks_in(lab.solutions)]
    return marks + [exercise.judge(solve()) for exercise, solve in rubrics.SOLVED]


def code(source, *tags):
    return v4.new_code_cell(textwrap.dedent(source).strip(), metadata={"tags": list(tags)})


def prose(source, *tags):
    return v4.new_markdown_cell(source, metadata={"tags": list(tags)})


def write_lab(folder, *cells, name="01_lab.ipynb", **metadata):
    folder.mkdir(parents=True, exist_ok=True)
    nbformat.write(v4.new_notebook(cells=list(cells), metadata=metadata), folder / name)
    return Course(folder).lab(name.partition("_")[0])
