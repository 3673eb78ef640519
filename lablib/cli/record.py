"""Measure everything that the labs show on this machine's GPU, into a recording."""

import argparse
import functools
from pathlib import Path

from lablib import settings
from lablib.classroom.course import SHIPPED, Course, Lab
from lablib.errors import BadValue, Unavailable
from lablib.recordings import measuring, store
from lablib.recordings.format import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--missing",
        action="store_true",
        help="measure only what is absent or stale; with no GPU, list it",
    )
    parser.add_argument(
        "--out",
        type=settings.path,
        metavar="FILE",
        help=f"default: with --course, {store.OF_A_COURSE} in its folder; "
        "otherwise LABLIB_RECORDING, or else a file here that is named after the GPU",
    )
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument(
        "--prune", action="store_true", help="drop results that no lab asks for; needs no GPU"
    )
    scope.add_argument(
        "--lab", nargs="+", default=[], metavar="NUMBER", help="only these labs, such as 07"
    )


def run(options: argparse.Namespace) -> int:
    from lablib.classroom import recorder

    labs = options.course.labs(options.lab)
    if options.course in (options.default_course, SHIPPED):
        return _record(options, labs, options.out)
    path = (options.out or options.course.path / store.OF_A_COURSE).absolute()
    if not options.lab:  # The shipped recording answers for the labs that the course picks.
        labs = [lab for lab in labs if not lab.is_shipped]
    with recorder.in_folder(options.course.path):
        return _record(options, labs, path)


def _record(options: argparse.Namespace, labs: list[Lab], path: Path | None) -> int:
    from lablib.classroom import recorder

    if path is None and not store.is_shipped(store.chosen_path()):
        path = store.chosen_path()
    try:
        machine = measuring.this_machine()[1]
    except Unavailable as lack:
        if not (options.missing or options.prune):
            raise Unavailable(
                f"Recording needs a GPU. {lack.cause}",
                f"{lack.remedy} `lablib record --missing` lists what a recording lacks.",
            ) from None
        if options.prune:
            print(f"Nothing is measured. {lack.cause}")
            _prune(options.course, path)
        if options.missing:
            _list_absent(path, labs)
        return 0

    path = path or recorder.default_path(machine)
    say = functools.partial(print, flush=True)
    failures = recorder.record(labs, path, options.missing, say)
    if options.prune:
        _prune(options.course, path)
    if failures:
        print(f"{failures} measurement(s) failed; the rest are saved. Try again with --missing.")
    if path == options.course.path / store.OF_A_COURSE:
        say(f"The course's copies, handouts and assignments now use {path}")
    else:
        say(f"To show this machine in the labs and handouts, set LABLIB_RECORDING={path.resolve()}")
    return int(failures > 0)


def _prune(course: Course, path: Path | None) -> None:
    from lablib.classroom import recorder

    if path is None:
        raise BadValue("There is no recording of your own to prune.", "Name one with --out.")
    dropped = recorder.prune(course.labs(), path)
    for entry in dropped:
        print(f"Dropped {recorder.as_call(entry)}")
    print(f"{path.name} held {len(dropped)} result(s) that no lab asks for.")


def _list_absent(path: Path | None, labs: list[Lab]) -> None:
    from lablib.classroom import recorder

    if path is not None and path.name == store.OF_A_COURSE:
        recordings = store.in_use()  # The default recording answers for a course too.
        wanted = recorder.all_requests(labs, recordings)
    else:
        recordings = [load(path) if path else store.chosen()]
        path = path or store.chosen_path()
        wanted = recorder.all_requests(labs)
        wanted |= recorder.extras_for(path, wanted)
    absent = [
        recorder.describe(lab, request)
        for lab, request in wanted.values()
        if all(recorder.is_absent(request, recording) for recording in recordings)
    ]
    for line in absent:
        print(line)
    print(
        f"{path.name} lacks {len(absent)} of the {len(wanted)} results that the labs can ask for."
    )
    current = sum(
        any(recorder.is_current(request, recording) for recording in recordings)
        for _, request in wanted.values()
    )
    stale = len(wanted) - current - len(absent)
    if stale:
        print(f"{stale} that it has are not known to come from today's measuring code.")
    if absent or stale:
        print("Run this command on a machine with a GPU to measure them.")
