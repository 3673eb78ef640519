"""Every exercise enforces what its text says, by the answers in sentences.txt."""

import ast
import re
from pathlib import Path

import pytest

import lablib
from lablib.classroom.course import SHIPPED
from tests import doubles

TABLE = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8")
CASES = [
    (*section.partition("\n")[0].split(), *case.strip().split("\n", 1))
    for section in TABLE.split("\n== ")[1:]
    for case in section.split("\n> ")[1:]
]


def solution(number, exercise):
    """The answer's name, and its source. One line of imports comes before it."""
    source = SHIPPED.lab(number).solutions.read_text(encoding="utf-8")
    name = re.search(rf"lesson\.{exercise}\.mark\((\w+)", source)[1]
    body = ast.parse(source).body
    (function,) = [node for node in body if getattr(node, "name", "") == name]
    imports = [ast.unparse(node) for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    return name, f"{'; '.join(imports)}\n{ast.get_source_segment(source, function)}\n\n"


def test_every_exercise_has_its_sentences():
    marked = {
        (lab.number, name)
        for lab in SHIPPED.labs()
        for cell in lab.cells
        if "exercise" in cell.tags
        for name in re.findall(r"lesson\.(\w+)\.mark", cell.source)
    }
    assert {case[:2] for case in CASES} == marked


@pytest.mark.parametrize(
    ("number", "name", "words", "rest"), CASES, ids=[" ".join(case[:3]) for case in CASES]
)
@pytest.mark.sweep(every=6)
def test_an_answer_that_breaks_one_sentence_is_told_so(number, name, words, rest):
    if number == "10":
        pytest.importorskip("torch")
    cells = SHIPPED.lab(number).cells
    assert words in " ".join(" ".join(c.source for c in cells if c.type == "markdown").split())
    *edits, wanted = rest.split("\n")
    function, source = solution(number, name)
    for edit in edits:
        old, new = edit.replace("\\n", "\n").split(" => ")
        assert old in source
        source = source.replace(old, new)
    scope = doubles.cell(source)
    answer = lablib.program(scope[function])() if "cuda: Cuda" in source else scope[function]
    mark = getattr(scope["lesson"], name).judge(answer)
    assert wanted.removeprefix("! ") in (mark.hint or "Solved")
    if mark.passed:
        assert "one step after another" not in mark.picture.alt
