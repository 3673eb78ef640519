"""Reads the cells that write a file with `%%writefile`."""

import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple

_FIRST_LINE = re.compile(r"\s*%%(?:write)?file +(?P<append>-a +|--append +)?(?P<path>.*)")
_INSIDE_THE_FOLDER = re.compile(r"(\w[\w.-]{0,60}/){0,9}\w[\w.-]{0,60}")


class Written(NamedTuple):
    path: str
    text: str
    appends: bool


def written(source: str) -> Written | None:
    """What a cell writes, or None if it is no `%%writefile` cell."""
    magic = _FIRST_LINE.match(source)
    if not magic or magic.end() == len(source):
        return None
    path = magic["path"].strip().strip("\"'").removeprefix("./")
    text = source[magic.end() :].removeprefix("\n").removesuffix("\n") + "\n"
    return Written(path, text, bool(magic["append"]))


def written_by(notebook: Any, before: Mapping[str, bytes] | None = None) -> dict[str, bytes]:
    """What a notebook's cells write in its folder, if they are run from top to bottom.

    `before` has the files that are there at the start, to which a cell may append.
    """
    files: dict[str, bytes] = {}
    current = ChainMap(files, dict(before or {}))
    for cell in notebook.cells:
        file = written(cell.source) if cell.cell_type == "code" else None
        if not file or not _INSIDE_THE_FOLDER.fullmatch(file.path):
            continue
        content = file.text.encode()
        if file.appends:
            content = current.get(file.path, b"") + content
        files[file.path] = content
    return files
