"""Show the driver, GPU, link and features, which labs run live, and the remedy for each lack."""

import argparse
import os
import shutil
from pathlib import Path

from lablib.api import check
from lablib.errors import BadRecording, LabError, Unavailable
from lablib.installation import has_torch
from lablib.jobs import Job
from lablib.live.client import Worker
from lablib.recordings import backend, measuring, store
from lablib.recordings.features import FEATURES
from lablib.recordings.format import Machine
from lablib.tables import table
from lablib.views.machine import describe
from streamsan.torch_versions import GET_WORKING_TORCH, NO_TORCH
from streamsan.trace.gaps import WrongTorch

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
    trouble = ""
    if has_torch():
        trouble = _trouble_with_torch()
        rows.append(("PyTorch", trouble or "found, so PyTorch code gets verdicts"))
    else:
        rows.append(("PyTorch", NO_TORCH))
    if machine and (lack_of_torch := measuring.lack_of("torch")):
        rows.append(("", str(lack_of_torch)))
    no_nvcc = "not found; install the CUDA toolkit to build exported C++"
    rows.append(("nvcc", "found" if shutil.which("nvcc") else no_nvcc))
    print(table(rows), end="\n\n")
    print(table((lab.title, _how(lab.needs, machine)) for lab in options.course.labs()))
    return int(bool(trouble) or not healthy)


def _trouble_with_torch() -> str:
    """Why PyTorch cannot be traced, or nothing. It is tried in a process that may crash."""
    worker, job = Worker(), Job.of(_trace_trial, {}, on_gpu=False)
    try:
        outcome = worker.perform(job, _PATIENCE_S, lambda _: None)
    except LabError as error:
        return f"A trial trace failed. {error.cause} {GET_WORKING_TORCH}"
    finally:
        worker.stop()
    if outcome.crash:
        return f"A trial trace ended with {outcome.crash}. {GET_WORKING_TORCH}"
    return str(outcome.value)


def _trace_trial() -> str:
    """Checks a race and its repair. Gives what went wrong with its remedy, or nothing."""
    from streamsan.trace.run import trace_script

    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # A CUDA build's first backward pass looks for GPUs.
    for wait, expected in _VERDICTS.items():
        program = trace_script(Path("trial.py"), [], _TRIAL.format(wait=wait)).program
        if program.gaps:
            gap = program.gaps[0]
            if isinstance(gap, WrongTorch):
                return gap.reason
            return f"A trial trace failed. {gap.reason} {GET_WORKING_TORCH}"
        if (verdict := check(program).verdict) != expected:
            return f"A trial trace gave {verdict} in place of {expected}. {GET_WORKING_TORCH}"
    return ""


def _how(needs: list[str], machine: Machine | None) -> str:
    """How a lab that needs these features runs here."""
    if backend.mode() == "recorded":
        return "recorded"
    otherwise = "fails" if backend.mode() == "live" else "recorded"
    if machine is None:
        return otherwise
    lacking = [FEATURES[name].what for name in needs if measuring.lack_of(name)]
    return f"live, but {otherwise} where it needs {'; '.join(lacking)}" if lacking else "live"
