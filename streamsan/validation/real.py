"""Runs real CuPy or PyTorch in a process of its own, and keeps the results in a file."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from streamsan.errors import ExperimentFailed, Unavailable
from streamsan.validation.libraries import LIBRARIES

_SECONDS = 600
_UNAVAILABLE = 3


def run(module: str, library: str, *seeds: int) -> list[dict[str, Any]]:
    """The rows of a module that ends in `serve`, from a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.jsonl")
        command = [sys.executable, "-m", module, f"--library={library}", str(path)]
        command += map(str, seeds)
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            raise ExperimentFailed(
                f"{module} took over {_SECONDS} s.", "Try again when the GPU is idle."
            ) from None
        if done.returncode == _UNAVAILABLE:
            raise Unavailable(*json.loads(done.stderr.splitlines()[-1]))
        if done.returncode:
            raise ExperimentFailed(
                f"{module} ended with status {done.returncode}.\n{done.stderr[-2000:]}",
                "Run `lablib doctor`.",
            )
        return load(path)


def serve(record: Callable[..., Iterable[dict[str, Any]]]) -> None:
    """Write the machine, and then each row as it comes, as lines of JSON."""
    parser = argparse.ArgumentParser()
    parser.add_argument("file", type=Path)
    parser.add_argument("seeds", type=int, nargs="*")
    parser.add_argument("--library", choices=LIBRARIES, default="cupy")
    options = parser.parse_args()
    try:
        library = LIBRARIES[options.library]()
        with options.file.open("w", encoding="utf-8") as file:
            for row in chain([library.machine()], record(library, *options.seeds)):
                print(json.dumps(row, separators=(",", ":")), file=file, flush=True)
    except Unavailable as lack:
        print(json.dumps([lack.cause, lack.remedy]), file=sys.stderr)
        sys.exit(_UNAVAILABLE)


def load(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
