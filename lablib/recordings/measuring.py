"""Answers a request on this machine's GPU. Importing this module loads `lablib.live`."""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from lablib.errors import LabError, Unavailable, Unusable
from lablib.installation import CUDA_TORCH, INSTALL
from lablib.jobs import Job
from lablib.live import lock, machine
from lablib.live.client import WORKER
from lablib.progress_bar import Sink, progress_bar
from lablib.recordings.features import FEATURES
from lablib.recordings.format import Machine
from lablib.recordings.request import Request
from lablib.recordings.result import Result, Source


def measure(request: Request) -> Result:
    facts = this_machine()[1]
    for feature in sorted(request.needs):
        if lack := lack_of(feature):
            raise type(lack)(lack.cause, lack.remedy)
    with gpu_turn() as show:
        label = f"Measuring {request.name} on the GPU"
        if request.fresh:
            WORKER.stop()
        outcome = WORKER.perform(request.job, request.seconds, lambda done: show(label, done))
        if request.fresh:
            WORKER.stop()
    source = Source(facts, True, datetime.date.today().isoformat(), outcome.shared)
    return Result(request.name, source, outcome.value, outcome.crash, key=request.key)


@contextmanager
def gpu_turn() -> Iterator[Sink]:
    """Hold this machine's GPU, with a progress bar that also tells of waiting for it."""
    gpu_id = this_machine()[0]
    with progress_bar() as show, lock.turn(gpu_id, lambda text: show(text, None)):
        yield show


def this_machine() -> tuple[str, Machine]:
    """The GPU's id and the machine's facts. Raises `Unavailable` where nothing can run live."""
    found = _probe()
    if isinstance(found, Unavailable):
        raise type(found)(found.cause, found.remedy)
    return found


def lack_of(feature: str) -> Unavailable | None:
    """Why this machine's GPU cannot run what needs the feature, or None if it can."""
    if feature in this_machine()[1].features:
        return None
    if feature == "torch":
        return _probe_torch()
    return Unavailable(f"This machine lacks {FEATURES[feature].what}.", FEATURES[feature].remedy)


@cache
def _probe_torch() -> Unavailable | None:
    try:
        with progress_bar() as show:
            job = Job.of(lambda: machine.probe_torch(), {}, on_gpu=False)
            crash = WORKER.perform(job, 120, lambda _: show("Loading PyTorch", None)).crash
    except Unavailable as lack:
        return lack
    except LabError as error:
        crash = error.cause.rstrip(".")
    return Unusable(f"Loading PyTorch ended in {crash}.", CUDA_TORCH) if crash else None


@cache
def _probe() -> tuple[str, Machine] | Unavailable:
    try:
        with progress_bar() as show:
            job = Job.of(lambda: machine.probe(), {}, on_gpu=False)
            outcome = WORKER.perform(job, 60, lambda _: show("Looking for a GPU", None))
    except Unavailable as lack:
        return lack
    except LabError as error:
        return Unavailable(f"CUDA does not start. {error.cause}", INSTALL)
    if outcome.crash:
        return Unavailable(f"Loading CUDA ended in {outcome.crash}.", INSTALL)
    return outcome.value.pop("id"), Machine.model_validate(outcome.value)
