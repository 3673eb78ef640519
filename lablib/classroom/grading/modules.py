"""The files that an answer finds in its folder: the lab's own, and the learner's modules."""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from lablib.classroom.grading.code import Value

Files = Mapping[str, bytes]
"""By their paths from the notebook."""

_LESSON = "lessons/*-????????.py"


def files_for_code(folder: Path) -> Files:
    """All but its notebooks and its lessons, which hold answers, and which no answer needs."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix not in (".ipynb", ".pyc") and not path.match(_LESSON)
    }


def fill(folder: Path, files: Files) -> None:
    """Makes them all that the folder holds."""
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    for name, content in files.items():
        # A learner's file may have the name of one of the lab's folders, or the reverse.
        with suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def needed_by(value: Value, files: Files) -> Files:
    """The modules that it imports, with their packages, and the other files that it names."""
    code = "\n".join([*(statement.code for statement in value.statements), value.expression])
    return named_in(code, files)


def named_in(code: str, files: Files) -> Files:
    """The files that the code imports or names, and those that they do in turn."""
    found: dict[str, bytes] = {}
    while new := {p: files[p] for p in files if p not in found and _is_named(p, code)}:
        found |= new
        code += "".join(f"\n{content.decode(errors='replace')}" for content in new.values())
    return found


def _is_named(path: str, code: str) -> bool:
    if not path.endswith(".py"):
        return Path(path).name in code
    module = re.escape(path.partition("/")[0].removesuffix(".py"))
    return bool(re.search(rf"\bfrom +{module}\b|\bimport(_module)?\b.*\b{module}\b", code))
