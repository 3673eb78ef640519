"""`lablib check` beside PyTorch's stream sanitizer: what each finds, and what each costs."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from lablib.cli.benchmarks.turns import take_turns
from lablib.errors import BadValue, ExperimentFailed
from streamsan.validation.libraries import Torch
from tools.bench import torch_timing

TOOLS = ("lablib", "sanitizer")
_ROUNDS, _MOST_PROCESSES = 2, 8
_SCRIPT_SECONDS, _MEASUREMENT_SECONDS = 60, 600
_CHECK_STATUS = {0: "quiet", 1: "flagged"}

Row = dict[str, Any]


def beside_sanitizer(folder: Path) -> Iterator[Row]:
    """The parts of the report, as they become known. The small operations are timed alone."""
    scripts = find_scripts(folder)
    yield {"machine": Torch().machine()}
    timers = {tool: partial(_measure, tool, "operations", tool) for tool in TOOLS}
    times = {tool: median(samples) for tool, samples in take_turns(timers, _ROUNDS).items()}
    yield {"microseconds_each": times | {"ratio": times["lablib"] / times["sanitizer"]}}
    with ThreadPoolExecutor(min(_MOST_PROCESSES, os.cpu_count() or 1)) as pool:
        training = [pool.submit(_measure, tool, "training", tool) for tool in ("lablib", "none")]
        driver = pool.submit(_measure, "lablib", "driver", *scripts)
        answers = list(pool.map(answer, scripts))
        yield {"scripts": answers, "totals": [totals(answers, tool) for tool in TOOLS]}
        yield {"training": [future.result() for future in training]}
        yield {"after_tracing": driver.result()}


def find_scripts(folder: Path) -> list[Path]:
    scripts = sorted([*folder.glob("torch_*_bad.py"), *folder.glob("torch_*_good.py")])
    if not scripts:
        raise BadValue(
            f"{folder} has no script named torch_*_bad.py or torch_*_good.py.",
            "Run this in the project's folder, or name a folder with --scripts.",
        )
    return scripts


def answer(script: Path) -> Row:
    ours, theirs = _python("lablib", "-m", "lablib", "check", script), _python("sanitizer", script)
    otherwise = "no answer" if theirs.returncode else "quiet"
    return {
        "script": script.stem,
        "lablib": _CHECK_STATUS.get(ours.returncode, "no answer"),
        "sanitizer": "flagged" if "CSAN detected" in theirs.stderr else otherwise,
    }


def totals(answers: list[Row], tool: str) -> Row:
    bad, good = (
        [row[tool] for row in answers if row["script"].endswith(end)] for end in ("_bad", "_good")
    )
    return {
        "tool": tool,
        "faults_found": f"{bad.count('flagged')} of {len(bad)}",
        "false_alarms": f"{good.count('flagged')} of {len(good)}",
        "no_answer": (bad + good).count("no answer"),
    }


def _measure(tool: str, *arguments: object) -> Any:
    done = _python(tool, "-m", torch_timing.__name__, *arguments, seconds=_MEASUREMENT_SECONDS)
    if done.returncode:
        raise ExperimentFailed(
            f"A measurement ended with status {done.returncode}.\n{done.stderr[-2000:]}",
            "Check that PyTorch 2.11 or newer runs on this GPU.",
        )
    return json.loads(done.stdout.splitlines()[-1])


def _python(
    tool: str, *arguments: object, seconds: int = _SCRIPT_SECONDS
) -> subprocess.CompletedProcess[str]:
    """PyTorch turns its sanitizer on for any value of the variable, even 0."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "TORCH_CUDA_SANITIZER": "1"}
    if tool != "sanitizer":
        del environment["TORCH_CUDA_SANITIZER"]
    command = [sys.executable, *map(str, arguments)]
    try:
        return subprocess.run(
            command, capture_output=True, errors="replace", env=environment, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, -1, "", f"It took over {seconds} s.")
