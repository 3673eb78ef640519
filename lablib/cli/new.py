"""Start a course of your own: a folder with one small lab, which needs no GPU."""

import argparse
import os
import shlex
from pathlib import Path

from lablib import settings
from lablib.classroom.course import SHIPPED
from lablib.cli.terminal import say
from lablib.errors import BadValue

SAMPLE = Path(__file__).parents[1] / "classroom" / "sample"
_ELSEWHERE = "Name a new or empty folder, as in: lablib new my-course"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=settings.path, metavar="DIR", help="no file that is there is replaced"
    )


def run(options: argparse.Namespace) -> int:
    from lablib.classroom import workspace

    if os.path.lexists(options.folder / workspace.ORIGIN):
        raise BadValue(f"{options.folder} is a learner's copy of a course.", _ELSEWHERE)
    files = {Path(path.name): path.read_bytes() for path in sorted(SAMPLE.glob("[!.]*.*"))}
    made = workspace.fill(options.folder, files, SHIPPED, _ELSEWHERE)
    for name in files:
        say(f"{'Made' if name in made.copied else 'Kept your'} {made.folder / name}")
    typed = shlex.quote(str(options.folder)) if os.name == "posix" else f'"{options.folder}"'
    say(f"\nEdit the lab:             jupyter lab {typed}")
    say(f"See it as a learner will: lablib start --course {typed}")
    return 0
