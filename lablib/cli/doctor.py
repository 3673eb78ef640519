"""Show the driver, GPU, link and features, which labs run live, and the remedy for each lack."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from lablib.errors import BadRecording, Unavailable
from lablib.installation import has_torch
from lablib.recordings import backend, measuring, store
from lablib.recordings.features import FEATURES
from lablib.recordings.format import Machine
from lablib.tables import table
from lablib.views.machine import describe
from streamsan.torch_versions import GET_WORKING_TORCH, NO_TORCH

_TRIAL = """import torch
weights, side = torch.ones(4, requires_grad=True), torch.cuda.Stream()
with torch.cuda.stream(side):
    x = weights.cuda()
    loss = x.square().sum()
torch.cuda.current_stream().wait_stream(side)
(gradient,) = torch.autograd.grad(loss, x)
on_cpu = gradient.to("cpu", non_blocking=True)
{wait}
assert on_cpu.sum() == 8
"""
_VERDICTS = {"": "race", "torch.cuda.current_stream().synchronize()": "safe"}
"""What the trial must be called without a wait, and with one."""
_CHILD = """import json, sys
sys.path[:] = json.loads(sys.argv[1])
from lablib.cli.doctor import trace_trial
print(json.dumps(trace_trial()))"""
_PATIENCE_S = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> int:
    """Having no GPU is no failure, unless the mode is live. An unreadable recording is one.

    So is a PyTorch that is installed and cannot be traced.
    """
    rows = [("Mode", f"{backend.mode()} (LABLIB_MODE)")]
    machine, healthy = None, True
    try:
        machine = measuring.this_machine()[1]
        rows += describe(machine)
    except Unavailable as lack:
        rows += [("GPU", f"none usable. {lack.cause}"), ("", lack.remedy)]
        healthy = backend.mode() != "live"
    try:
        chosen = store.chosen()
        rows.append(
            ("Recording", f"{chosen.machine.gpu}, {chosen.date}, {len(chosen.results)} results")
        )
    except BadRecording as error:
        rows += [("Recording", error.cause), ("", error.remedy)]
        healthy = False
    nvcc = (
        "found"
        if shutil.which("nvcc")
        else "not found; install the CUDA toolkit to build exported C++"
    )
    trouble = _trouble_with_torch() if has_torch() else ""
    print(table([*rows, *_about_torch(machine, trouble), ("nvcc", nvcc)]), end="\n\n")
    print(table((lab.title, _how(lab.needs, machine)) for lab in options.course.labs()))
    return int(bool(trouble) or not healthy)


def _trouble_with_torch() -> str:
    """Why PyTorch cannot be traced, or nothing. It is tried in a process that may crash."""
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD, json.dumps(sys.path)],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"A trial trace did not end within {_PATIENCE_S} seconds. {GET_WORKING_TORCH}"
    if child.returncode or not child.stdout:
        return f"A trial trace ended with status {child.returncode}. {GET_WORKING_TORCH}"
    return str(json.loads(child.stdout.splitlines()[-1]))


def trace_trial() -> str:
    """Checks a race and its repair. Gives what went wrong with its remedy, or nothing."""
    from lablib.api import check
    from streamsan.trace.run import trace_script

    for wait, expected in _VERDICTS.items():
        program = trace_script(Path("trial.py"), [], _TRIAL.format(wait=wait)).program
        if program.gaps:
            reason = program.gaps[0].reason
            if GET_WORKING_TORCH in reason:
                return reason
            return f"A trial trace failed. {reason} {GET_WORKING_TORCH}"
        if (verdict := check(program).verdict) != expected:
            return f"A trial trace gave {verdict} in place of {expected}. {GET_WORKING_TORCH}"
    return ""


def _about_torch(machine: Machine | None, trouble: str) -> list[tuple[str, str]]:
    rows = [trouble or ("found, so PyTorch code gets verdicts" if has_torch() else NO_TORCH)]
    if machine and (lack := measuring.lack_of("torch")):
        rows.append(str(lack))
    return list(zip(("PyTorch", ""), rows, strict=False))


def _how(needs: list[str], machine: Machine | None) -> str:
    if backend.mode() == "recorded":
        return "recorded"
    otherwise = "fails" if backend.mode() == "live" else "recorded"
    if machine is None:
        return otherwise
    lacking = [FEATURES[name].what for name in needs if measuring.lack_of(name)]
    return f"live, but {otherwise} where it needs {'; '.join(lacking)}" if lacking else "live"
