"""Handouts and decks, from the labs to the files. A lab that fails stops no other."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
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
from lablib.classroom.handouts.typeset import fonts_for, typeset
from lablib.classroom.handouts.worksheet import worksheet
from lablib.errors import LabError
from lablib.installation import has_torch
from lablib.progress_bar import progress_bar
from lablib.recordings import store

KEY, CARD = "answer-key.pdf", "does-this-call-block.pdf"
SPELLINGS = "cuda-cupy-and-pytorch.pdf"


@dataclass
class Batch:
    """One command's PDFs, the labs that were left out, and what the others' pages lack."""

    files: dict[Path, bytes] = field(default_factory=dict)
    failures: dict[Lab, LabError] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def worksheet_name(lab: Lab) -> str:
    return f"worksheet-{lab.path.stem.replace('_', '-')}.pdf"


def deck_name(lab: Lab) -> str:
    return worksheet_name(lab).replace("worksheet", "slides", 1)


def build(labs: Sequence[Lab], out: Path, papers: Sequence[str]) -> Batch:
    """Write the worksheets, the key and the cards, in a folder of `out` for each paper."""
    _require_ready([out / paper for paper in papers])
    batch, parts = Batch(), {}
    with progress_bar() as show:
        for done, lab in enumerate(labs):
            show(f"Reading {lab.path.name}", done / len(labs))
            try:
                tasks, name = tasks_of(lab), worksheet_name(lab)
                sheet, part = worksheet(tasks.part(on_main_path=True)), answers(tasks)
                batch.files |= {out / p / name: typeset("worksheet", sheet, p) for p in papers}
            except LabError as error:
                batch.failures[lab] = error
            else:
                parts[lab] = part
                batch.warnings += _warnings(lab, tasks, [sheet, part])
        if not parts:
            return batch
        documents = {
            KEY: ("key", key(list(parts.values()), [lab.path.name for lab in batch.failures])),
            CARD: ("card", card(folklore=claims_about(labs))),
        }
        if any("torch" in lab.needs for lab in parts):
            documents[SPELLINGS] = "spellings", spellings()
        for done, paper in enumerate(papers):
            show("Typesetting the key and the cards", done / len(papers))
            for name, (template, data) in documents.items():
                batch.files[out / paper / name] = typeset(template, data, paper)
    _write(batch.files, out)
    return batch


def build_decks(labs: Sequence[Lab], out: Path) -> Batch:
    """Write a deck for each lab in `out`."""
    _require_ready([out])
    batch = Batch()
    with progress_bar() as show:
        for done, lab in enumerate(labs):
            show(f"Reading {lab.path.name}", done / len(labs))
            try:
                tasks = tasks_of(lab).part(on_main_path=True)
                slides = deck(tasks)
                batch.files[out / deck_name(lab)] = typeset("slides", slides)
            except LabError as error:
                batch.failures[lab] = error
            else:
                batch.warnings += _warnings(lab, tasks, slides)
    _write(batch.files, out)
    return batch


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


def _require_ready(folders: list[Path]) -> None:
    """Refuse an unwritable folder or a damaged recording once, before the long work."""
    for folder in folders:
        nearest = next(p for p in [folder, *folder.absolute().parents] if os.path.lexists(p))
        with _writing_to(folder):
            tempfile.TemporaryFile(dir=nearest).close()
    store.in_use()


def _write(files: dict[Path, bytes], out: Path) -> None:
    with _writing_to(out):
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
        atomic.replace_all(files)


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LabError(
            f"The PDFs cannot be written to {out}: {error.strerror}.",
            "Choose a folder that you can write to, with --out.",
        ) from None
