"""Tells whether a learner's file was copied before the course last changed it.

A notebook is stamped with its edition when it is copied, so that no edit makes it look old.
"""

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
    """Whether the course has changed since the copy was stamped. With no stamp, it is not known.

    `fresh` is the copy that a learner would get today.
    """
    try:
        # json, unlike nbformat, takes a byte-order mark, UTF-16, and what Colab adds to a notebook.
        content = copy.read_bytes()
        notebook = json.loads(content.decode(json.detect_encoding(content), "replace"))
        cells = _cells(notebook)
        edition = notebook.get("metadata", {}).get("lablib", {}).get("edition")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreadable from None
    today = json.loads(fresh)
    return edition not in (None, today["metadata"]["lablib"]["edition"]) and cells != _cells(today)


def is_older_file(copy: Path, fresh: bytes, given: str, of_older_lab: bool) -> bool:
    """For a file that can carry no stamp. `given` is its digest when it was copied, if known."""
    try:
        now = digest(copy.read_bytes())
    except OSError:
        return False
    if now == digest(fresh):
        return False
    return of_older_lab or given not in ("", digest(fresh))


def _cells(notebook: Any) -> list[str]:
    return [digest("".join(cell["source"]).encode()) for cell in notebook["cells"]]


def _edition(cells: Sequence[str]) -> str:
    return digest("".join(cells).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n").strip()).hexdigest()[:8]
