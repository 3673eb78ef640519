"""Make an assignment: the learners' notebooks, with points and without solutions."""

import argparse

from lablib import settings
from lablib.classroom.grading import require_nbgrader
from lablib.cli.check import above_zero
from lablib.cli.terminal import say
from lablib.errors import LabError
from streamsan.units import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=settings.path, metavar="DIR", help="what learners get goes into DIR/release"
    )
    parser.add_argument(
        "--lab", nargs="+", action="extend", default=[], metavar="N", help="default: every lab"
    )
    parser.add_argument(
        "--points", type=above_zero, metavar="P", help="for each exercise (default: 10)"
    )


def run(options: argparse.Namespace) -> int:
    require_nbgrader()
    from lablib.classroom.grading.release import assign

    labs = options.course.labs(options.lab)
    try:
        assignment = assign(options.folder, options.course, labs, options.points)
    except OSError as error:
        raise LabError(
            f"The assignment cannot be written to {options.folder}: {error.strerror}.",
            "Name another folder.",
        ) from None
    for lab in assignment.sources:
        say(f"{lab.name}: {counted(len(lab.graded), 'exercise')}, {lab.points:g} points")
    say(f"Give your learners {assignment.folder('release')}, and keep the rest to yourself.")
    if any(lab.is_shipped for lab in labs):
        say("The solutions to GPU Memory Lab's own exercises are public, and are in its package.")
    for note in assignment.note_on_replaced():
        say(note)
    return 0
