"""What a learner's feedback shows in the cell of an exercise or a test."""

import html
from itertools import groupby
from typing import Any

import nbformat

from lablib.classroom.grading.work import Answer, Marked


def plain_text(text: str) -> str:
    """HTML in which the text's own HTML, Markdown and TeX have no effect."""
    escaped = html.escape(text).replace("$", "&#36;").replace("\\", "&#92;").replace("\n", "<br>")
    return f'<pre style="white-space:pre-wrap;word-break:normal">{escaped}</pre>'


def show_answer(cell: Any, mark: Marked) -> None:
    """The code that was run, and how it did."""
    parts = [*_listings(mark.answer), mark.answer.value.expression] if mark.answer else []
    _show(cell, parts, mark)


def show_test(cell: Any, mark: Marked) -> None:
    """The code that was tested, the test, and how it went."""
    parts = _listings(mark.answer) if mark.answer else []
    _show(cell, [*parts, f"# The test\n{_numbered(cell.source)}"], mark)


def _show(cell: Any, parts: list[str], mark: Marked) -> None:
    cell.source = "\n\n".join(parts)
    lines = [
        f"{name}: {'yes' if met else 'no'}"
        + (", but it earns no points yet" if met and name not in mark.earned else "")
        for name, met in mark.criteria.items()
    ]
    text = "\n\n".join(filter(None, ["\n".join(lines), mark.hint or "Solved."]))
    shown = {"text/plain": text, "text/html": plain_text(text)}
    cell.outputs = [nbformat.v4.new_output("display_data", shown)]


def _listings(answer: Answer) -> list[str]:
    """Each cell's and each file's lines under the numbers that they have there, as hints cite."""
    listings = []
    for path, content in answer.files.items():
        listings.append(f"# {path}\n{_numbered(content.decode(errors='replace'))}")
    statements = [s for s in answer.value.statements if not s.is_import]
    for place, group in groupby(statements, lambda statement: statement.place):
        parts = dict.fromkeys(_numbered(s.code, s.lines.start + 1) for s in group)
        listings.append("\n".join([f"# {answer.notebook or 'The starter'}, {place}", *parts]))
    return listings


def _numbered(code: str, first: int = 1) -> str:
    lines = enumerate(code.rstrip().split("\n"), first)
    return "\n".join(f"{number:<3} {line}".rstrip() for number, line in lines)
