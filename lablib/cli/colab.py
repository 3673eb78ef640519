"""Make copies of the labs that are ready to upload to Google Colab."""

import argparse
from pathlib import Path

from lablib import settings
from lablib.cli.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "address",
        metavar="GIT_URL",
        help="the public repository that Colab installs this project from, "
        "as https://HOST/OWNER/REPOSITORY.git, with an optional @BRANCH or @TAG",
    )
    parser.add_argument(
        "--out",
        type=settings.path,
        default=Path("colab-labs"),
        metavar="DIR",
        help="files that are there are kept (default: colab-labs)",
    )
    parser.add_argument(
        "--no-solutions", dest="solutions", action="store_false", help="withhold the solutions"
    )


def run(options: argparse.Namespace) -> int:
    from lablib.classroom import colab

    copies = colab.lay_out(options.out, options.address, options.course, options.solutions)
    say(f"Made {len(copies.copied)} notebook(s) for Colab in {copies.folder}")
    for name in copies.kept:
        say(f"Kept {name}, which was there already.")
    if copies.kept:
        say(
            "A kept file may be older, or install from another address. "
            "To make it again, rename or delete it, or name another folder with --out."
        )
    if copies.copied:
        say("In Colab, choose File > Upload notebook, and run the first code cell.")
    return 0
