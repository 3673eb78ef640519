"""The whole set of handouts, from the labs to the files."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lablib import atomic
from lablib.classroom.course import Lab
from lablib.classroom.handouts.card import card
from lablib.classroom.handouts.folklore import claims_about
from lablib.classroom.handouts.key import answers
from lablib.classroom.handouts.spellings import spellings
from lablib.classroom.handouts.tasks import tasks_of
from lablib.classroom.handouts.typeset import typeset, typesetter
from lablib.classroom.handouts.worksheet import worksheet
from lablib.errors import LabError
from lablib.progress_bar import progress_bar
from lablib.recordings import store

KEY, CARD = "answer-key.pdf", "does-this-call-block.pdf"
SPELLINGS = "cuda-cupy-and-pytorch.pdf"
_READING = 0.8
"""Roughly the share of the time that goes into running the labs and drawing their figures."""


def worksheet_name(lab: Lab) -> str:
    return f"worksheet-{lab.path.stem.replace('_', '-')}.pdf"


def build(labs: Sequence[Lab], out: Path, papers: Sequence[str]) -> list[Path]:
    """Write a folder in `out` for each paper, and return the files."""
    typesetter()
    with _writing_to(out):
        for paper in papers:
            _require_writable(out / paper)
    gpu = store.in_use()[0].machine.gpu

    documents: dict[str, tuple[str, Any]] = {}
    figures: dict[str, bytes] = {}
    parts, files = [], {}
    with progress_bar() as show:
        for done, lab in enumerate(labs):
            show(f"Reading lab {lab.title}", _READING * done / len(labs))
            tasks = tasks_of(lab)
            documents[worksheet_name(lab)] = "worksheet", worksheet(tasks)
            parts.append(answers(tasks, figures))
        documents[KEY] = "key", {"gpu": gpu, "labs": parts}
        documents[CARD] = "card", card(folklore=claims_about(labs))
        if any("torch" in lab.needs for lab in labs):
            documents[SPELLINGS] = "spellings", spellings()

        wanted = [(paper, name) for paper in papers for name in documents]
        for done, (paper, name) in enumerate(wanted):
            show(f"Typesetting {paper}/{name}", _READING + (1 - _READING) * done / len(wanted))
            pictures = figures if name == KEY else {}
            files[out / paper / name] = typeset(*documents[name], paper, pictures)
    with _writing_to(out):
        for paper in papers:
            (out / paper).mkdir(parents=True, exist_ok=True)
        atomic.replace_all(files)
    return list(files)


def _require_writable(folder: Path) -> None:
    """Fail before the long work, and leave nothing behind."""
    nearest = next(path for path in [folder, *folder.absolute().parents] if os.path.lexists(path))
    tempfile.TemporaryFile(dir=nearest).close()


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LabError(
            f"The handouts cannot be written to {out}: {error.strerror}.",
            "Choose a folder that you can write to, with --out.",
        ) from None
