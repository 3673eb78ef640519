"""Make the worksheets, the answer key and the wall cards, as PDFs, from the recording in use."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from lablib import settings
from lablib.classroom.handouts.typeset import PAPERS, typesetter
from lablib.cli.terminal import warn
from streamsan.units import counted

if TYPE_CHECKING:
    from lablib.classroom.handouts.build import Batch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser, "handouts")
    parser.add_argument("--paper", choices=list(PAPERS), type=str.lower, help="default: both")


def add_out(parser: argparse.ArgumentParser, folder: str) -> None:
    parser.add_argument(
        "--out",
        type=settings.path,
        default=Path(folder),
        metavar="DIR",
        help=f"default: ./{folder}",
    )


def run(options: argparse.Namespace) -> int:
    typesetter()
    from lablib.classroom.handouts.build import build

    papers = [options.paper] if options.paper else list(PAPERS)
    batch = build(options.course.labs(), options.out, papers)
    for folder in dict.fromkeys(file.parent for file in batch.files):
        names = [file.name for file in batch.files if file.parent == folder]
        others = [name for name in names if not name.startswith("worksheet")]
        print(f"{folder}: {counted(len(names) - len(others), 'worksheet')}, {', '.join(others)}")
    return finish(batch)


def finish(batch: "Batch") -> int:
    """Tell what went wrong, and give the exit status."""
    for warning in batch.warnings:
        warn(warning)
    for lab, error in batch.failures.items():
        cause = error.cause if lab.path.name in error.cause else f"{lab.path.name}: {error.cause}"
        print(f"lablib: {cause}\n{error.remedy} This lab was left out.", file=sys.stderr)
    return int(bool(batch.failures))
