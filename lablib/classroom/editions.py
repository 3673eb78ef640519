"""Tells whether a learner's file was copied before the course last changed it.

A notebook is stamped with its edition when it is copied, so that no edit makes it look old. The
first release stamped nothing: `first_edition.json` holds the digests by which its files are known.
"""

import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any


class Unreadable(Exception):
    """The file does not hold a notebook."""


def stamp(notebook: Any) -> None:
    notebook.metadata.setdefault("lablib", {})["edition"] = _edition(_cells(notebook))


def is_copy_of(copy: bytes, original: bytes) -> bool:
    """Whether the notebook is stamped with the edition of the original's cells."""
    edition = json.loads(copy)["metadata"].get("lablib", {}).get("edition")
    return bool(edition == _edition(_cells(json.loads(original))))


def is_older_notebook(copy: Path, fresh: bytes) -> bool:
    """`fresh` is the copy that a learner would get today."""
    try:
        # json, unlike nbformat, takes a byte-order mark, UTF-16, and what Colab adds to a notebook.
        content = copy.read_bytes()
        notebook = json.loads(content.decode(json.detect_encoding(content), "replace"))
        cells = _cells(notebook)
        edition = notebook.get("metadata", {}).get("lablib", {}).get("edition")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreadable from None
    today = json.loads(fresh)
    current = _cells(today)
    if edition:
        return bool(edition != today["metadata"]["lablib"]["edition"] and cells != current)
    # An editor may have dropped the stamp, so ask which edition the cells are nearer to.
    mine, first = set(cells), set(_first_edition(copy.name))
    return bool(mine & first) and len(mine ^ first) < len(mine ^ set(current))


def is_older_file(copy: Path, fresh: bytes, name: Path, given: str, of_older_lab: bool) -> bool:
    """For a file that can carry no stamp. `given` is its digest when it was copied, if known."""
    try:
        now = digest(copy.read_bytes())
    except OSError:
        return False
    if now == digest(fresh):
        return False
    return (
        of_older_lab or given not in ("", digest(fresh)) or now in _first_edition(name.as_posix())
    )


def _first_edition(name: str) -> list[str]:
    """The digest of each cell of a notebook, or the one digest of another file."""
    return _digests().get(name, "").split()


@functools.cache
def _digests() -> dict[str, str]:
    return dict(json.loads(Path(__file__).with_name("first_edition.json").read_bytes()))


def _cells(notebook: Any) -> list[str]:
    return [digest("".join(cell["source"]).encode()) for cell in notebook["cells"]]


def _edition(cells: Sequence[str]) -> str:
    return digest("".join(cells).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n").strip()).hexdigest()[:8]
