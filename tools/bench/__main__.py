"""Run one of the maintainers' benchmarks. Only `sanitizer` and `orders` need a GPU."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from lablib import settings
from lablib.classroom.course import SHIPPED, Course
from lablib.classroom.grading import require_nbgrader
from lablib.cli import bench
from lablib.errors import LabError
from lablib.recordings import measuring, store
from lablib.tables import render

Report = dict[str, Any]


def checker(options: argparse.Namespace) -> Report:
    """Time the checker on long programs, and on many streams."""
    from tools.bench.checker_speed import checker_speed

    return _print_rows(checker_speed())


def trace(options: argparse.Namespace) -> Report:
    """Time the tracing and checking of CuPy code."""
    from tools.bench.tracing_speed import tracing_speed

    return _print_rows(tracing_speed())


def player(options: argparse.Namespace) -> Report:
    """Time the examples of long programs, and give the size of their pages."""
    from tools.bench.player_speed import player_speed

    return _print_rows(player_speed())


def labs(options: argparse.Namespace) -> Report:
    """Time each lab in a kernel, and the redraws of its controls."""
    from tools.bench.lab_speed import lab_speed

    with store.of_course(options.course.path):
        return _print_rows(lab_speed(options.course))


def grading(options: argparse.Namespace) -> Report:
    """Time the grading of a generated class."""
    require_nbgrader()
    from tools.bench.grading_speed import grading_speed

    report = grading_speed()
    print(render(report))
    return report


def sanitizer(options: argparse.Namespace) -> Report:
    """Compare the checker with PyTorch's stream sanitizer, on a GPU."""
    from tools.bench.sanitizer import beside_sanitizer

    report: Report = {}
    with measuring.gpu_turn():
        for part in beside_sanitizer(options.scripts):
            print(render(part), end="\n\n", flush=True)
            report |= part
    return report


def orders(options: argparse.Namespace) -> Report:
    """Force the player's losing orders on a GPU, and compare the values that are read."""
    from tools.bench.forced_orders import forced_orders

    report: Report = {}
    with measuring.gpu_turn():
        for library in ("cupy", "torch"):
            report[library] = forced_orders(library)
            print(render(report[library]), end="\n\n", flush=True)
    return report


def _print_rows(rows: list[dict[str, Any]]) -> Report:
    print(render(rows))
    return {"rows": rows}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    subparsers = parser.add_subparsers(required=True, metavar="NAME")
    for benchmark in (checker, trace, player, labs, grading, sanitizer, orders):
        subparser = subparsers.add_parser(benchmark.__name__, help=benchmark.__doc__)
        subparser.set_defaults(run=benchmark)
        bench.add_arguments(subparser)
    subparsers.choices["labs"].add_argument(
        "--course", type=Course, default=SHIPPED, metavar="DIR", help="another folder of labs"
    )
    subparsers.choices["sanitizer"].add_argument(
        "--scripts",
        type=settings.path,
        default="tests/tracing/scripts",
        metavar="DIR",
        help="a folder of torch_*_bad.py and torch_*_good.py (default: %(default)s)",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        bench.write_json(options.run(options), options.json)
    except LabError as error:
        sys.exit(f"{error.cause}\n{error.remedy}")


if __name__ == "__main__":
    main()
