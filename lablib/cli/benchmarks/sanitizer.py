"""`lablib check` beside PyTorch's stream sanitizer: what each finds, and what each costs."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from lablib.cli.benchmarks import torch_timing
from lablib.cli.benchmarks.turns import take_turns
from lablib.cli.validation.libraries import Torch
from lablib.errors import BadValue, ExperimentFailed

TOOLS = ("lablib", "sanitizer")
_SECONDS, _ROUNDS, _MOST_PROCESSES = 600, 2, 8
_CHECK_STATUS = {0: "quiet", 1: "flagged"}

Row = dict[str, Any]


def beside_sanitizer(folder: Path) -> dict[str, Any]:
    scripts = find_scripts(folder)
    machine = Torch().machine()
    with ThreadPoolExecutor(min(_MOST_PROCESSES, os.cpu_count() or 1)) as pool:
        answers = list(pool.map(answer, scripts))
    timers = {tool: partial(_measure, tool, "operations", tool) for tool in (*TOOLS, "neither")}
    times = {tool: median(samples) for tool, samples in take_turns(timers, _ROUNDS).items()}
    return {
        "machine": machine,
        "scripts": answers,
        "totals": [totals(answers, tool) for tool in TOOLS],
        "microseconds_for_an_operation": times,
        "ratio_of_times": times["lablib"] / times["sanitizer"],
        "training": [_measure(tool, "training", tool) for tool in ("lablib", "neither")],
        "after_tracing": _measure("lablib", "driver", *scripts),
    }


def find_scripts(folder: Path) -> list[Path]:
    scripts = sorted([*folder.glob("torch_*_bad.py"), *folder.glob("torch_*_good.py")])
    if not scripts:
        raise BadValue(
            f"{folder} has no script named torch_*_bad.py or torch_*_good.py.",
            "Run this in a checkout of the project, or name a folder with --scripts.",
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
    done = _python(tool, "-m", torch_timing.__name__, *arguments)
    if done.returncode:
        raise ExperimentFailed(
            f"A measurement ended with status {done.returncode}.\n{done.stderr[-2000:]}",
            "Check that PyTorch 2.11 or newer runs on this GPU.",
        )
    return json.loads(done.stdout.splitlines()[-1])


def _python(tool: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    """PyTorch turns its sanitizer on for any value of the variable, even 0."""
    environment = {**os.environ, "TORCH_CUDA_SANITIZER": "1"}
    if tool != "sanitizer":
        del environment["TORCH_CUDA_SANITIZER"]
    command = [sys.executable, *map(str, arguments)]
    try:
        return subprocess.run(
            command, capture_output=True, errors="replace", env=environment, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, -1, "", f"It took over {_SECONDS} s.")
