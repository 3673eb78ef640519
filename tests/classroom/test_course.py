"""A course of one's own, in a folder of its own."""

import json

import pytest

from lablib.classroom import Course, originals
from lablib.classroom.cells import TAGS, BrokenLab
from lablib.classroom.originals import as_written
from lablib.cli import main
from lablib.errors import BadValue
from tests import doubles
from tests.courses import code, prose, write_lab
from tools.bench.__main__ import main as bench


@pytest.fixture
def course(tmp_path):
    for name in ("10_b.ipynb", "9_a.ipynb", "100_c.ipynb"):
        write_lab(tmp_path / "labs", code(""), prose(f"Hello\n\n# Lab {name[-7]}"), name=name)
    (tmp_path / "labs" / "Untitled.ipynb").touch()
    return Course(str(tmp_path / "labs"))


def test_labs_have_any_numbers_and_come_in_their_order(course):
    assert [(lab.number, lab.title) for lab in course.labs()] == [
        ("9", "Lab a"),
        ("10", "Lab b"),
        ("100", "Lab c"),
    ]
    assert course.labs(["100", "09"]) == [course.lab("9"), course.lab("100")]
    assert {course} == {Course(course.path)}


@pytest.mark.parametrize("number", ["0", "1", "a", ""])
def test_an_unknown_number_is_named(course, number):
    with pytest.raises(BadValue, match=f"no lab {number!r}. Choose from 9, 10, 100."):
        course.labs([number])


@pytest.mark.parametrize(
    "command", [["start", "--no-server"], ["colab", "https://example.org/a/b.git", "--out"]]
)
def test_copies_need_neither_solutions_nor_a_list_of_calls(course, tmp_path, command):
    assert main([*command, str(tmp_path / "copy")], course) == 0
    assert [lab.title for lab in Course(tmp_path / "copy").labs()] == ["Lab a", "Lab b", "Lab c"]


@pytest.mark.parametrize(
    "damage", [b"", b'{"cells": [{"sou', b"[]", b"{}", b"\xff\0", b'{"nbformat": 4, "cells": [{}]}']
)
@pytest.mark.usefixtures("quick_doctor")
def test_a_damaged_notebook_is_named(course, damage, capsys):
    (course.path / "10_b.ipynb").write_bytes(damage)
    assert main(["doctor"], course) == 1
    assert "10_b.ipynb cannot be read as a notebook" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        (code("ask()", "qestion"), "the tag 'qestion' is unknown"),
        (prose("ask()", "question"), "the tag 'question' is for code cells"),
    ],
)
def test_a_wrong_tag_is_named_with_its_cell(tmp_path, cell, problem):
    lab = write_lab(tmp_path, code("", "nbval-skip", "raises-exception"), cell)
    with pytest.raises(BrokenLab, match=rf"01_lab.ipynb, cell 2 \(ask\(\)\): {problem}"):
        assert lab.cells


def test_the_manual_explains_every_tag():
    manual = (doubles.ROOT / "docs" / "writing-a-lab.md").read_text(encoding="utf-8")
    assert [tag for tag in TAGS if f"| `{tag}` |" not in manual] == []


def test_as_written_takes_the_definitions_of_tagged_cells_and_runs_nothing_else(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(originals, "SHIPPED", Course(tmp_path))
    write_lab(
        tmp_path,
        code("%load_ext absent\nimport lablib\nbase = int('4')", "set-up"),
        code(
            "step = 1\n@lablib.experiment\ndef add(): return base + step\n%time x = 1 / 0",
            "experiment",
        ),
        code("base = 0\ndef other(): pass"),
    )
    assert as_written("1", "base + step")() == 5
    assert as_written("1", "add.request().key")()
    with pytest.raises(BrokenLab, match=r"01_lab.ipynb: .*'other'.*'experiment'"):
        as_written("1", "other()")()


def test_the_benchmark_times_a_courses_own_labs(tmp_path):
    controls = code("from lablib.classroom import explore\nexplore(lambda n: n, n=[1, 2, 3])")
    write_lab(tmp_path, prose("# Mine"), controls)
    bench(["labs", "--course", str(tmp_path), "--json", str(tmp_path / "out.json")])
    (row,) = json.loads((tmp_path / "out.json").read_bytes())["rows"]
    assert (row["lab"], len(row["redraw_ms"])) == ("Mine", 3)
