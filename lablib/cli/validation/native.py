"""Builds and runs CUDA C++ with nvcc."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from lablib.errors import ExperimentFailed, LabError, Unavailable
from lablib.live.client import cause_of_death
from lablib.recordings import measuring
from lablib.recordings.runs import run_request
from streamsan.program.model import Program

LIMIT_S = 120
_BAD_ACCESSES = ("SIGSEGV", "SIGBUS", "an access violation")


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


class Stopped(ExperimentFailed):
    """An executable did not end well. `fault` names its CUDA error or bad access, if it had one."""

    fault: str | None = None


def execute(executable: Path, *arguments: object) -> str:
    """What the program prints, once it has had its turn on the GPU."""
    command, remedy = [str(executable), *map(str, arguments)], "Check that nvcc suits the driver."
    try:
        with measuring.gpu_turn():
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=LIMIT_S, check=False
            )
    except subprocess.TimeoutExpired:
        raise Stopped(f"The C++ did not end within {LIMIT_S:g} s.", remedy) from None
    except OSError as error:
        raise Stopped(f"The C++ cannot be started: {error.strerror}.", remedy) from None
    if not done.returncode:
        return done.stdout
    status = re.search(r"cudaError\w+$", done.stderr.strip())
    ending = status[0] if status else cause_of_death(done.returncode)
    stopped = Stopped(f"The C++ ended with {ending}.", remedy)
    stopped.fault = ending if status or ending in _BAD_ACCESSES else None
    raise stopped


class _Ending(NamedTuple):
    """`sort` is "right", "wrong" or "fault", and None where there is no answer to compare."""

    sort: str | None
    shown: int | str


def compare_exports(programs: Sequence[Program], trials: int = 20) -> list[dict[str, Any]]:
    """Wrong trials, or what stopped the program, by the runner and by the exported C++."""
    rows = []
    with built([program.to_cuda(trials) for program in programs]) as executables:
        for program, executable in zip(programs, executables, strict=True):
            runner, cpp = _in_runner(program, trials), _in_cpp(executable)
            agree = runner.sort is not None and runner.sort == cpp.sort
            rows.append(
                {"program": program.name, "runner": runner.shown, "C++": cpp.shown, "agree": agree}
            )
    return rows


def _in_runner(program: Program, trials: int) -> _Ending:
    result = measuring.measure(run_request(program, trials))
    if result.crash:
        return _Ending("fault" if result.crash in _BAD_ACCESSES else None, result.crash)
    return _Ending("fault", result["fault"]) if "fault" in result else _counted(result["wrong"])


def _in_cpp(executable: Path) -> _Ending:
    try:
        counted = re.match(r"(\d+) of \d+ trials", execute(executable))
    except Stopped as stopped:
        return _Ending("fault", stopped.fault) if stopped.fault else _Ending(None, stopped.cause)
    return _counted(int(counted[1])) if counted else _Ending(None, "The C++ printed no count.")


def _counted(wrong: int) -> _Ending:
    return _Ending("wrong" if wrong else "right", wrong)


def can_run_here(program: Program) -> bool:
    return run_request(program, 1).needs <= set(measuring.this_machine()[1].features)
