"""Time this machine's GPU: copies, load_file and growth in place."""

import argparse
import json
from pathlib import Path
from typing import Any

from lablib import settings
from lablib.errors import LabError, Unavailable
from lablib.recordings import measuring
from lablib.tables import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json",
        type=settings.path,
        metavar="FILE",
        help="write the JSON here, and do not print it",
    )


def run(options: argparse.Namespace) -> int:
    from lablib.cli.benchmarks.gpu_speed import gpu_speed

    try:
        machine = measuring.this_machine()[1]
    except Unavailable as lack:
        raise Unavailable(f"This benchmark needs a GPU. {lack.cause}", lack.remedy) from None
    rows = gpu_speed()
    print(f"Live on {machine.gpu}, driver {machine.driver}. Medians, with the middle half.")
    print(comparison_table(rows))
    write_json({"machine": machine.model_dump(), "rows": rows}, options.json)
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


def write_json(report: dict[str, Any], path: Path | None) -> None:
    """Write the report to the file, or print it if no file is named."""
    text = json.dumps(report)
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
