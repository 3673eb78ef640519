"""Show the driver, GPU, link and features, which labs run live, and the remedy for each lack."""

import argparse
import shutil

from lablib.errors import BadRecording, Unavailable
from lablib.installation import NO_TORCH, has_torch
from lablib.recordings import backend, measuring, store
from lablib.recordings.features import FEATURES
from lablib.recordings.format import Machine
from lablib.tables import table
from lablib.views.machine import describe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> int:
    """Having no GPU is no failure, unless the mode is live. An unreadable recording is one."""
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
    print(table([*rows, *_about_torch(machine), ("nvcc", nvcc)]), end="\n\n")
    print(table((lab.title, _how(lab.needs, machine)) for lab in options.course.labs()))
    return int(not healthy)


def _about_torch(machine: Machine | None) -> list[tuple[str, str]]:
    rows = ["found, so PyTorch code gets verdicts" if has_torch() else NO_TORCH]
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
