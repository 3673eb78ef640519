"""Builds and runs CUDA C++ with nvcc."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lablib.errors import LabError, Unavailable
from lablib.programs.model import Program
from lablib.recordings import seam
from lablib.recordings.runs import run_request


@contextmanager
def built(sources: Sequence[str], architecture: str = "native") -> Iterator[list[Path]]:
    """An executable for each source, in a folder that is removed afterwards."""
    nvcc = shutil.which("nvcc")
    if nvcc is None:
        raise Unavailable("nvcc is not on PATH.", "Install the CUDA toolkit.")
    with tempfile.TemporaryDirectory(prefix="lablib-") as folder:

        def build(number: int) -> Path:
            source = Path(folder, f"program{number}.cu")
            source.write_text(sources[number], encoding="utf-8")
            target = source.with_suffix(".exe")
            command = [nvcc, f"-arch={architecture}", "-o", str(target), str(source)]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                raise LabError(
                    f"nvcc failed: {done.stderr[-600:]}", "Check that it suits this GPU."
                )
            return target

        with ThreadPoolExecutor() as pool:
            executables = list(pool.map(build, range(len(sources))))
        yield executables


def execute(executable: Path, *arguments: object) -> str:
    """What the program prints, once it has had its turn on the GPU."""
    with seam.gpu_turn():
        command = [str(executable), *map(str, arguments)]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=120, check=False
        ).stdout


def compare_exports(programs: Sequence[Program], trials: int = 20) -> list[dict[str, Any]]:
    """Wrong trials by the runner and by the exported C++; None where the program failed."""
    rows = []
    with built([program.to_cuda(trials) for program in programs]) as executables:
        for program, executable in zip(programs, executables, strict=True):
            result = seam.measure(run_request(program, trials))
            in_runner = None if result.crash else result.get("wrong")
            counted = re.match(r"\d+", execute(executable))
            in_cpp = int(counted[0]) if counted else None
            agree = (in_runner == 0) == (in_cpp == 0)
            rows.append(
                {"program": program.name, "runner": in_runner, "C++": in_cpp, "agree": agree}
            )
    return rows
