"""Run a benchmark: the GPU's copies, the checker, tracing, the labs, grading or the sanitizer."""

import argparse
import json
from pathlib import Path
from typing import Any

from lablib import settings
from lablib.classroom.grading import require_nbgrader
from lablib.errors import LabError, Unavailable
from lablib.recordings import measuring
from lablib.tables import render, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        nargs="?",
        choices=["gpu", "checker", "trace", "labs", "grading", "sanitizer"],
        default="gpu",
        help="gpu (the default) times copies, load_file and growth in place; sanitizer compares "
        "the checker with PyTorch's stream sanitizer; only these two need a GPU",
    )
    parser.add_argument(
        "--scripts",
        type=settings.path,
        default="tests/tracing/scripts",
        metavar="DIR",
        help="for sanitizer: a folder of torch_*_bad.py and torch_*_good.py (default: %(default)s)",
    )
    parser.add_argument(
        "--json",
        type=settings.path,
        metavar="FILE",
        help="write the JSON here, and do not print it",
    )


def run(options: argparse.Namespace) -> int:
    report: dict[str, Any] = {}
    if options.what == "gpu":
        from lablib.cli.benchmarks.gpu_speed import gpu_speed

        try:
            machine = measuring.this_machine()[1]
        except Unavailable as lack:
            raise Unavailable(
                f"This benchmark needs a GPU. {lack.cause}",
                f"{lack.remedy} `lablib bench checker` and `lablib bench labs` need none.",
            ) from None
        report = {"machine": machine.model_dump(), "rows": gpu_speed()}
        print(f"Live on {machine.gpu}, driver {machine.driver}. Medians, with the middle half.")
        print(comparison_table(report["rows"]))
    elif options.what == "sanitizer":
        from lablib.cli.benchmarks.sanitizer import beside_sanitizer

        with measuring.gpu_turn():
            for part in beside_sanitizer(options.scripts):
                print(render(part), end="\n\n", flush=True)
                report |= part
    elif options.what == "grading":
        require_nbgrader()
        from lablib.cli.benchmarks.grading_speed import grading_speed

        report = grading_speed()
        print(render(report))
    elif options.what == "trace":
        from lablib.cli.benchmarks.tracing_speed import tracing_speed

        report["rows"] = tracing_speed()
        print(render(report["rows"]))
    else:
        from lablib.cli.benchmarks.checker_speed import checker_speed
        from lablib.cli.benchmarks.lab_speed import lab_speed

        report["rows"] = checker_speed() if options.what == "checker" else lab_speed(options.course)
        print(render(report["rows"]))
    _emit(json.dumps(report), options.json)
    return 0


def comparison_table(rows: list[dict[str, Any]]) -> str:
    def side(figure: dict[str, Any]) -> list[str]:
        return [figure["name"], "{median:.3g} {unit} ({low:.3g} to {high:.3g})".format(**figure)]

    measured = [
        [
            *side(row["measure"]),
            *side(row["beside"]),
            f"{row['ratio']:.3f}",
            row["target"] or "",
            {True: "met", False: "MISSED", None: ""}[row["met"]],
        ]
        for row in rows
        if "ratio" in row
    ]
    waived = [f"Waived: {row['waived']}. {row['why']}" for row in rows if "waived" in row]
    return "\n".join(
        [table([["Measure", "", "Beside", "", "Ratio", "Target", ""], *measured]), *waived]
    )


def _emit(text: str, path: Path | None) -> None:
    if path is None:
        print(f"\n{text}")
        return
    try:
        path.write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        print(f"\n{text}")
        raise LabError(
            f"{path} cannot be written: {error.strerror}.", "The JSON is printed above."
        ) from None
