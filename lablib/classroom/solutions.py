"""Cuts what stands between nbgrader's marks out of a cell or a file."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from dataclasses import replace
from pathlib import Path

from lablib.classroom.cells import BrokenLab, Cell

MARK = re.compile(
    r"([ \t]*)[#=<!/*%\- \t]*(BEGIN|END) +(SOLUTION|HIDDEN TESTS|MARK SCHEME)\b", re.IGNORECASE
)
"""nbgrader's marks, in a comment of Python, C, TeX or Markdown."""
_MARK_AFTER_CODE = re.compile(r"(#|//|/\*) *(BEGIN|END) (SOLUTION|HIDDEN TESTS)")
_CELL_MAGIC = re.compile(r"\s*%%.*\n|")
_STUBS = {
    "code": ["...  # your code here", "# your code here"],
    "markdown": ["*Your answer here.*"],
}


def marks_in(source: str) -> list[str]:
    """Each mark, such as "BEGIN SOLUTION"."""
    marks = map(MARK.match, source.upper().split("\n"))
    return [f"{mark[2]} {mark[3]}" for mark in marks if mark]


def has_a_placeholder(source: str) -> bool:
    return any(line.strip() in stubs for line in source.split("\n") for stubs in _STUBS.values())


def with_marks(cell: Cell) -> Cell:
    """As in nbgrader, an answer cell without marks is all solution, unless it is a starter."""
    is_cut = has_a_placeholder(cell.source) and (
        cell.type != "code" or "raises-exception" in cell.tags
    )
    is_starter = is_cut or "exercise" in cell.tags
    if not cell.is_answer or is_starter or "BEGIN SOLUTION" in marks_in(cell.source):
        return cell
    _, body = _CELL_MAGIC.split(cell.source, maxsplit=1)
    magic = cell.source.removesuffix(body)
    return replace(cell, source=f"{magic}### BEGIN SOLUTION\n{body}\n### END SOLUTION")


def without_solution(cell: Cell) -> Cell:
    if "solution" in cell.tags:
        return replace(cell, source="", solved=cell.source)
    starters = [replace(cell, source=_cut(cell, stub)) for stub in _STUBS.get(cell.type, [""])]
    starter = next((each for each in starters if each.statements), starters[0])
    if starter.source == cell.source:
        return cell
    return replace(starter, solved=cell.source)


def file_without_solution(name: Path, content: bytes) -> bytes:
    """A text file is cut as a cell is. Any other is left as it is."""
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace").encode()
        cut = file_without_solution(name, text)
        return content if cut == text else cut.decode().encode("utf-16")
    if b"\0" in content or not re.search(rb"(?i)(BEGIN|END) +(SOLUTION|HIDDEN|MARK)", content):
        return content
    kind = {".py": "code", ".md": "markdown"}.get(name.suffix, "raw")
    cell = without_solution(Cell(str(name), content.decode("utf-8-sig", "surrogateescape"), kind))
    return cell.source.encode(errors="surrogateescape") if cell.solved else content


def _cut(cell: Cell, stub: str) -> str:
    kept: list[str] = []
    inside: list[str] = []
    for number, line in enumerate(cell.source.split("\n"), 1):
        if not (mark := MARK.match(line.upper())):
            if _MARK_AFTER_CODE.search(line) and cell.type != "markdown":
                raise _unpaired(cell, f"line {number} has a mark after its code")
            if not inside:
                kept.append(line)
        elif mark[2] == "BEGIN" and mark[3] not in inside:
            inside.append(mark[3])
            if inside == ["SOLUTION"]:
                kept.append(mark[1] + stub)
        elif mark[2] == "END" and inside[-1:] == [mark[3]]:
            inside.pop()
        else:
            raise _unpaired(cell, f"line {number} has {mark[2]} {mark[3]} out of turn")
    if inside:
        raise _unpaired(cell, f"BEGIN {inside[-1]} has no END {inside[-1]}")
    return "\n".join(kept)


def _unpaired(cell: Cell, problem: str) -> BrokenLab:
    return BrokenLab(f"{cell.place}: {problem}.", "Give each BEGIN its END, on a line of its own.")
