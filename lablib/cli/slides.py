"""Make a 16:9 deck of slides for each lab, as a PDF, from the recording in use."""

import argparse

from lablib.classroom.handouts.typeset import typesetter
from lablib.cli.handouts import add_out, finish


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser, "slides")
    parser.add_argument(
        "--lab", action="extend", nargs="+", default=[], metavar="N", help="default: every lab"
    )


def run(options: argparse.Namespace) -> int:
    typesetter()
    from lablib.classroom.handouts.build import build_decks

    batch = build_decks(options.course.labs(options.lab), options.out)
    for file in batch.files:
        print(file)
    return finish(batch)
