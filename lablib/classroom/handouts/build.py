"""Handouts and decks, from the labs to the files. A lab that fails stops no other."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lablib import atomic
from lablib.classroom.course import Lab
from lablib.classroom.handouts.card import card
from lablib.classroom.handouts.deck import deck
from lablib.classroom.handouts.folklore import claims_about
from lablib.classroom.handouts.key import answers, key
from lablib.classroom.handouts.spellings import spellings
from lablib.classroom.handouts.tasks import Tasks, tasks_of
from lablib.classroom.handouts.typeset import fonts_for, typeset, typesetter
from lablib.classroom.handouts.worksheet import worksheet
from lablib.errors import LabError
from lablib.installation import has_torch
from lablib.progress_bar import progress_bar
from lablib.recordings import store

KEY, CARD = "answer-key.pdf", "does-this-call-block.pdf"
SPELLINGS = "cuda-cupy-and-pytorch.pdf"


class Troubles:
    """The labs that were left out, with the reasons, and what the others' pages lack."""

    def __init__(self) -> None:
        self.failures: dict[Lab, LabError] = {}
        self.warnings: list[str] = []


def worksheet_name(lab: Lab) -> str:
    return f"worksheet-{lab.path.stem.replace('_', '-')}.pdf"


def deck_name(lab: Lab) -> str:
    return worksheet_name(lab).replace("worksheet", "slides", 1)


def build(
    labs: Sequence[Lab], out: Path, papers: Sequence[str], troubles: Troubles | None = None
) -> list[Path]:
    """Write a folder in `out` for each paper, and return the files.

    Without `troubles` to note it in, a lab's failure is raised, and nothing is written.
    """
    parts: dict[Lab, dict[str, Any]] = {}

    def sheets(lab: Lab, tasks: Tasks) -> tuple[dict[Path, bytes], Any]:
        sheet, part = worksheet(tasks), answers(tasks)
        files = {out / p / worksheet_name(lab): typeset("worksheet", sheet, p) for p in papers}
        parts[lab] = part
        return files, [sheet, part]

    files = _for_each(labs, [out / paper for paper in papers], sheets, troubles)
    if parts:
        left_out = [lab.path.name for lab in labs if lab not in parts]
        documents = {
            KEY: ("key", key(list(parts.values()), left_out)),
            CARD: ("card", card(folklore=claims_about(labs))),
        }
        if any("torch" in lab.needs for lab in parts):
            documents[SPELLINGS] = "spellings", spellings()
        with progress_bar() as show:
            for done, paper in enumerate(papers):
                show("Typesetting the key and the cards", done / len(papers))
                files |= {out / paper / n: typeset(*each, paper) for n, each in documents.items()}
    return _write(files, out)


def build_decks(labs: Sequence[Lab], out: Path, troubles: Troubles | None = None) -> list[Path]:
    """Write a deck for each lab in `out`, and return the files."""

    def slides(lab: Lab, tasks: Tasks) -> tuple[dict[Path, bytes], Any]:
        data = deck(tasks)
        return {out / deck_name(lab): typeset("slides", data)}, data

    return _write(_for_each(labs, [out], slides, troubles), out)


def _for_each(
    labs: Sequence[Lab],
    folders: list[Path],
    make: Callable[[Lab, Tasks], tuple[dict[Path, bytes], Any]],
    troubles: Troubles | None,
) -> dict[Path, bytes]:
    """`make` gives a lab's files, and the data that it prints."""
    typesetter()
    for folder in folders:
        _require_writable(folder)
    store.in_use()  # A damaged recording is named once, and not for each lab.
    files: dict[Path, bytes] = {}
    with progress_bar() as show:
        for done, lab in enumerate(labs):
            show(f"Reading {lab.path.name}", done / len(labs))
            try:
                tasks = tasks_of(lab)
                made, data = make(lab, tasks)
            except LabError as error:
                if troubles is None:
                    raise
                troubles.failures[lab] = error
                continue
            files |= made
            if troubles:
                troubles.warnings += _warnings(lab, tasks, data)
    return files


def _warnings(lab: Lab, tasks: Tasks, data: Any) -> Iterator[str]:
    for prediction in tasks.predictions:
        if prediction.answer.answer is None:
            yield (
                f"{prediction.revealed.cell.place}: its result is not recorded, so the question "
                "has no answer. Run `lablib record --missing` on a machine with a GPU."
            )
    if "torch" in lab.needs and not has_torch():
        yield f"{lab.path.name}: its figures lack the checker's verdicts, which need PyTorch."
    if missing := fonts_for(data)[1]:
        yield (
            f"{lab.path.name}: no font on this machine has {missing[:20]}, so boxes are printed. "
            "Install one that does, such as one of the Noto fonts."
        )


def _require_writable(folder: Path) -> None:
    """Fail before the long work, and leave nothing behind."""
    nearest = next(path for path in [folder, *folder.absolute().parents] if os.path.lexists(path))
    with _writing_to(folder):
        tempfile.TemporaryFile(dir=nearest).close()


def _write(files: dict[Path, bytes], out: Path) -> list[Path]:
    with _writing_to(out):
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
        atomic.replace_all(files)
    return list(files)


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LabError(
            f"The PDFs cannot be written to {out}: {error.strerror}.",
            "Choose a folder that you can write to, with --out.",
        ) from None
