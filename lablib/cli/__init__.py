"""The `lablib` command. Each module here adds one subcommand."""

import argparse
import os
import sys
from collections.abc import Sequence

from lablib.classroom.course import SETTINGS, SHIPPED, Course
from lablib.cli import (
    assign,
    bench,
    check,
    colab,
    doctor,
    grade,
    handouts,
    new,
    record,
    slides,
    start,
    verify,
)
from lablib.cli.terminal import warn
from lablib.errors import LabError
from lablib.recordings import store

COMMANDS = [
    *(start, check, colab, doctor),
    *(new, record, handouts, slides, assign, grade),
    *(bench, verify),
]
_FOR_ANY_COURSE = {"start", "colab", "doctor", "record", "handouts", "slides", "assign"}


def main(arguments: Sequence[str] | None = None, course: Course = SHIPPED) -> int:
    parser = argparse.ArgumentParser(
        prog="lablib", description="GPU Memory Lab: a JupyterLab course on CUDA memory semantics."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        name = command.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        if name in _FOR_ANY_COURSE:
            subparser.add_argument(
                "--course", type=Course, metavar="DIR", help="an instructor's own folder of labs"
            )
        subparser.set_defaults(command=name, run=command.run, course=course, default_course=course)
    options = parser.parse_args(arguments)
    try:
        if options.command in _FOR_ANY_COURSE:
            _warn_of_slips(options.course)
        with store.of_course(options.course.path):
            return int(options.run(options))
    except LabError as error:
        print(f"lablib: {error.cause}\n{error.remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lablib: interrupted.", file=sys.stderr)
        return 130


def _warn_of_slips(course: Course) -> None:
    for path in course.misnamed():
        warn(f"{path} is no lab, since its name is not like 04_name.ipynb.")
    if course is SHIPPED and os.path.lexists(SETTINGS):
        warn("These are the shipped labs. For the course in this folder, add: --course .")
