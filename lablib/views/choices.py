"""A learner's picks and settings, kept across reruns and kernel restarts.

Each choice is stored twice. Its cell's output carries it, so a saved notebook is complete by
itself. A small file has it from the moment that it is made, saved or not. Jupyter's server says
which file that is. Under any other editor it lies beside the notebook, and goes by its name.
"""

import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from lablib import atomic

MIME = "application/vnd.lablib.choice+json"
"""The type under which an output carries a choice."""

Choice = dict[str, Any]
"""Plain data with a `name`. Once its `final` is true, no other choice of that name replaces it."""


class Choices:
    """The choices of one notebook. Without a notebook they last as long as the process."""

    def __init__(self, notebook: Path | None = None) -> None:
        self._file = notebook and file_beside(notebook)
        self._by_name = kept_with(notebook) if notebook else {}
        self._writing = threading.Lock()  # A control's callback may have a thread of its own.

    def get(self, name: str) -> Choice:
        return self._by_name.get(name, {})

    def put(self, choice: Choice) -> None:
        if self.get(choice["name"]) == choice:
            return
        self._by_name[choice["name"]] = choice
        if self._file:
            # In a read-only folder, the outputs still carry the choice.
            with self._writing, suppress(OSError):
                self._file.parent.mkdir(exist_ok=True)
                write(self._file, self._by_name)


class ServedChoices(Choices):
    """Those in the file that the server's note names. It changes if the notebook is replaced."""

    def __init__(self, note: Path) -> None:
        super().__init__()
        self._note, self._content = note, b""

    def get(self, name: str) -> Choice:
        with self._writing, suppress(OSError):
            file = Path(os.fsdecode(self._note.read_bytes()))
            content = file.read_bytes()
            # Otherwise a choice that could not be written would be forgotten.
            if (file, content) != (self._file, self._content):
                self._file, self._content, self._by_name = file, content, read(file)
        return super().get(name)


def read(file: Path) -> dict[str, Choice]:
    """The choices in one of our files, by name. A missing or damaged file has none."""
    return _latest(_items(_json(file)))


def write(file: Path, by_name: dict[str, Choice]) -> None:
    atomic.replace(file, json.dumps(list(by_name.values())).encode())


def note_for(connection_file: str) -> Path:
    """Where the server tells one kernel which file holds its notebook's choices."""
    return Path(connection_file).with_suffix(".choices")


def file_beside(notebook: Path) -> Path:
    return notebook.parent / ".lablib" / f"{notebook.name}.json"


def kept_with(notebook: Path) -> dict[str, Choice]:
    """The choices in a notebook's file and in the file beside it, by name."""
    return _latest([*_in_outputs(_json(notebook)), *read(file_beside(notebook)).values()])


def saved_in(notebook: Any) -> dict[str, Choice]:
    """The choices in a notebook's outputs, by name."""
    return _latest(_in_outputs(notebook))


@cache
def current() -> Choices:
    """The choices of the notebook whose kernel this process is."""
    ipython: Any = sys.modules.get("IPython")
    shell: Any = ipython and ipython.get_ipython()
    if not hasattr(shell, "kernel"):
        return Choices()
    if "google.colab" in sys.modules:  # Its notebooks are not on the kernel's disk.
        return Choices(Path("colab.ipynb").absolute())
    from ipykernel.connect import get_connection_file

    with suppress(RuntimeError):  # The kernel is not ipykernel's own program.
        if (note := note_for(get_connection_file())).exists():
            return ServedChoices(note)
    path = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
    return Choices(Path(path).absolute() if path else None)


def _latest(found: Iterable[Any]) -> dict[str, Choice]:
    by_name: dict[str, Choice] = {}
    for choice in found:
        name = _field(choice, "name")
        if isinstance(name, str) and not by_name.get(name, {}).get("final"):
            by_name[name] = dict(choice)
    return by_name


def _in_outputs(notebook: Any) -> Iterator[Any]:
    for cell in _items(_field(notebook, "cells")):
        for output in _items(_field(cell, "outputs")):
            yield _field(_field(output, "data"), MIME)


def _json(path: Path) -> Any:
    with suppress(OSError, ValueError, RecursionError):
        return json.loads(path.read_bytes())


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
