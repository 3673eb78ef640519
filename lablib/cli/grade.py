"""Mark an assignment's submissions with no GPU. The learners' code runs in a sandbox."""

import argparse
import signal
from contextlib import ExitStack

from lablib import settings
from lablib.classroom.grading import require_nbgrader
from lablib.cli.check import above_zero
from lablib.cli.terminal import say
from lablib.errors import LabError
from streamsan.units import GiB, counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, metavar, what in (
        ("folder", "DIR", "the folder that lablib assign made"),
        (
            "submissions",
            "SUBMISSIONS",
            "a folder or a zip file: a folder for each learner, or Canvas's or Moodle's export",
        ),
    ):
        parser.add_argument(name, type=settings.path, metavar=metavar, help=what)
    parser.add_argument(
        "--csv", type=settings.path, metavar="FILE", help="the marks (default: DIR/marks.csv)"
    )
    for name, metavar, limit in (
        ("seconds", "S", "the processor time that one answer may take (default: 20)"),
        ("memory", "GIB", "the memory that one answer may take, in GiB (default: 2)"),
        ("jobs", "N", "how many answers run at once (default: one for each core)"),
    ):
        parser.add_argument(f"--{name}", type=above_zero, metavar=metavar, help=limit)
    parser.add_argument(
        "--unconfined",
        action="store_true",
        help="mark with no sandbox, so that an answer can do all that you can",
    )


def run(options: argparse.Namespace) -> int:
    require_nbgrader()
    from lablib.classroom.grading import confinement
    from lablib.classroom.grading.assignment import Assignment
    from lablib.classroom.grading.grade import grade
    from lablib.classroom.grading.marks import LIMITS

    assignment = Assignment.open(options.folder)
    limits = LIMITS._replace(confined=not options.unconfined)
    if limits.confined:
        confinement.require(options.folder, options.submissions)
    if options.seconds:
        waiting = max(options.seconds, 10)
        limits = limits._replace(cpu_seconds=options.seconds, wait_seconds=waiting)
    if options.memory:
        limits = limits._replace(memory=int(options.memory * GiB) or 1)
    table = options.csv or options.folder / "marks.csv"
    with ExitStack() as stack:
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, before)
        try:
            graded = grade(assignment, options.submissions, table, limits, int(options.jobs or 0))
        except OSError as error:
            raise LabError(
                f"Grading stopped: {error}.",
                "The marks so far are kept. Mend that, and grade again.",
            ) from None
    most = sum(lab.points for lab in assignment.sources)
    noted = sum(bool(row["notes"]) for row in graded.rows)
    lines = [f"{path} is in no learner's folder, so it was not marked." for path in graded.loose]
    lines += [
        f"{table} has {counted(len(graded.rows), 'learner')}, marked out of {most:g}, "
        f"with notes on {noted}.",
        f"Each learner's feedback is in {assignment.folder('feedback').parent}",
        *(f"The class's predictions: {path}" for path in graded.pictures),
    ]
    if graded.missed:
        lines.append("Most of the class predicted these wrongly:")
        lines += [f"  {question}" for question in graded.missed]
    say("\n".join([*lines, *assignment.note_on_replaced()]))
    return 0
