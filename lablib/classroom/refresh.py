"""Saves the labs again with fresh outputs, from the recordings."""

import argparse
import copy
import os
import sys
from collections.abc import Sequence
from typing import Any

from lablib import atomic
from lablib.classroom.copies import as_bytes
from lablib.classroom.course import SHIPPED, Course, Lab
from lablib.classroom.kernel import kernel_for
from lablib.errors import LabError
from lablib.views.controls import drop_widgets


def executed(lab: Lab) -> Any:
    """A copy of the notebook, run in a new kernel."""
    notebook = copy.deepcopy(lab.notebook)
    code = [pair for pair in zip(lab.cells, notebook.cells, strict=True) if pair[0].type == "code"]
    with kernel_for(lab) as kernel:
        for cell, saved in code:
            done = kernel.run(cell)
            saved.outputs, saved.execution_count = done.outputs, done.execution_count
    return notebook


def refresh(lab: Lab) -> None:
    notebook = executed(lab)
    notebook.metadata.language_info = {"name": "python"}
    drop_widgets(notebook)
    try:
        atomic.replace(lab.path, as_bytes(notebook))
    except OSError as error:
        raise LabError(
            f"{lab.path} cannot be written: {error.strerror}.", "Work on a copy of the course."
        ) from None


def main(numbers: Sequence[str], course: Course = SHIPPED) -> None:
    os.environ["LABLIB_MODE"] = "recorded"
    os.environ.pop("LABLIB_RECORDING", None)
    try:
        for lab in course.labs(numbers):
            if not lab.picked_by:
                refresh(lab)
                print(lab.path.name)
    except LabError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m lablib.classroom.refresh", description=__doc__)
    parser.add_argument("numbers", nargs="*", metavar="NUMBER", help="default: every lab")
    parser.add_argument("--course", type=Course, default=SHIPPED, metavar="DIR")
    main(**vars(parser.parse_args()))
