"""`lablib record`: measures all that the labs can ask for, and saves as it goes."""

import datetime
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

from lablib.classroom.course import Lab
from lablib.classroom.environment import anchored_settings
from lablib.classroom.kernel import kernel_for
from lablib.classroom.neighbours import neighbours
from lablib.classroom.walk import visit_everything
from lablib.errors import BadRecording, LabError, NotRecorded
from lablib.installation import has_torch
from lablib.live.client import WORKER
from lablib.live.failures import is_a_lack
from lablib.progress_bar import progress_bar
from lablib.recordings import lookup, measuring, store
from lablib.recordings.format import Entry, Machine, Recording, load, save
from lablib.recordings.request import Request
from lablib.recordings.result import Result

Wanted = dict[str, tuple[Lab, Request]]
_READINGS = 20


def requests_of(lab: Lab, known: Sequence[Recording] = ()) -> dict[str, Request]:
    """All that a lab can ask for, by key. Of two runs of one program, the longer one counts."""
    with kernel_for(lab, partial(lookup.look_up, recordings=list(known))) as kernel:
        requests = visit_everything(lab, kernel, ignored=(NotRecorded,))
    found: dict[str, Request] = {}
    for request in requests:
        if request.key and _wants_more(request, found.get(request.key)):
            found[request.key] = request
    return found


def all_requests(labs: Sequence[Lab], known: Sequence[Recording] = ()) -> Wanted:
    """All that the labs can ask for. `known` results get them past cells that need a result."""
    found: Wanted = {}
    with progress_bar() as show:
        for done, lab in enumerate(labs):
            show(f"Reading lab {lab.title}", done / len(labs))
            for key, request in requests_of(lab, known).items():
                if key not in found or _wants_more(request, found[key][1]):
                    found[key] = lab, request
    return found


def extras_for(path: Path, wanted: Wanted) -> Wanted:
    """The neighbours of what is wanted. Only the default recording and a course's hold them."""
    if os.path.realpath(path) != os.path.realpath(store.DEFAULT) and not _is_a_courses(path):
        return {}
    return {key: item for key, item in neighbours(wanted.values()).items() if key not in wanted}


def _is_a_courses(path: Path) -> bool:
    return path.name == store.OF_A_COURSE


def _wants_more(request: Request, held: Request | Entry | None) -> bool:
    """Whether nothing is held under the request's key, or only a shorter run."""
    return held is None or _trials(request) > _trials(held)


def _trials(asked: Request | Entry) -> int:
    trials = asked.arguments.get("trials")
    return trials if isinstance(trials, int) else 0


def is_absent(request: Request, recording: Recording) -> bool:
    return _wants_more(request, lookup.find(request, recording))


def is_current(request: Request, recording: Recording) -> bool:
    """Whether the result is there, and is known to come from today's measuring code."""
    entry = recording.results.get(request.key or "")
    if entry is None or _wants_more(request, entry):
        return False
    return entry.fingerprint == request.fingerprint


def describe(lab: Lab, request: Request) -> str:
    return f"{lab.number} {as_call(request)}"


def as_call(asked: Request | Entry) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in asked.arguments.items())
    return f"{asked.name}({arguments})"


def default_path(machine: Machine) -> Path:
    return Path(re.sub(r"[^a-z0-9]+", "-", machine.gpu.lower()).strip("-") + ".json")


@contextmanager
def in_folder(folder: Path) -> Iterator[None]:
    """The worker finds the modules and the files beside the labs, as it does in a notebook."""
    os.environ.update(anchored_settings())
    WORKER.stop()
    sys.path.append(str(folder))
    try:
        with chdir(folder):
            yield
    finally:
        sys.path.remove(str(folder))
        WORKER.stop()


def record(labs: Sequence[Lab], path: Path, missing: bool, say: Callable[[str], None]) -> int:
    """Measure what the labs ask for into the file. Returns how many measurements failed.

    One that this machine cannot make is only skipped, and so is a neighbour that fails.
    A course's labs are read again until their results lead to no new request.
    """
    recording = _open(path, measuring.this_machine()[1])
    save(recording, path)  # If it cannot be written, say so before measuring.
    known = [recording] if _is_a_courses(path) else []
    failures, tried = 0, set[str]()
    for _ in range(_READINGS if known else 1):
        wanted = all_requests(labs, known)
        extras = extras_for(path, wanted)
        todo = {
            key: item
            for key, item in (wanted | extras).items()
            if key not in tried and not (missing and is_current(item[1], recording))
        }
        if not todo:
            break
        tried |= set(todo)
        failures += _measure(todo, extras, recording, path, say)
    return failures


def prune(labs: Sequence[Lab], path: Path) -> list[Entry]:
    """Drop the file's results that none of the labs asks for, and return them. Needs no GPU."""
    recording = load(path)
    for lab in labs:
        if "torch" in lab.needs and not has_torch():
            raise LabError(
                f"Without PyTorch there is no telling which results lab {lab.number} asks for.",
                "Nothing was dropped. Install PyTorch, and prune again.",
            )
    wanted = all_requests(labs, [recording] if _is_a_courses(path) else [])
    wanted |= extras_for(path, wanted)
    found = [lookup.find(request, recording) for _, request in wanted.values()]
    unused = [key for key, entry in recording.results.items() if entry not in found]
    dropped = [recording.results.pop(key) for key in unused]
    if dropped:
        save(recording, path)
    return dropped


def _measure(
    todo: Wanted, extras: Wanted, recording: Recording, path: Path, say: Callable[[str], None]
) -> int:
    failures = 0
    for number, (key, (lab, request)) in enumerate(todo.items(), 1):
        label = f"[{number}/{len(todo)}] {describe(lab, request)}"
        try:
            result = measuring.measure(request)
        except LabError as error:
            skipped = key in extras or is_a_lack(error)
            failures += not skipped
            say(f"{label}: {'skipped' if skipped else 'FAILED'}. {error}")
            continue
        if result.crash and key in extras:
            say(f"{label}: skipped. It ended in {result.crash}.")
            continue
        if result.crash in ("SIGKILL", "SIGTERM"):
            failures += 1
            say(f"{label}: FAILED. Something ended the worker with {result.crash}.")
            continue
        recording.results[key] = _entry(request, result).sealed(key)
        recording.date = result.source.date
        save(recording, path)
        say(label + (": other work was on the GPU" if result.source.shared else ""))
    return failures


def _open(path: Path, machine: Machine) -> Recording:
    if not path.exists():
        return Recording(machine=machine, date=datetime.date.today().isoformat(), results={})
    recording = load(path)
    if (recording.machine.gpu, recording.machine.driver) != (machine.gpu, machine.driver):
        raise BadRecording(
            f"{path} is of {recording.machine.gpu}, driver {recording.machine.driver}, and this "
            f"is {machine.gpu}, driver {machine.driver}.",
            "A recording holds one machine: choose another file with --out.",
        )
    return recording


def _entry(request: Request, result: Result) -> Entry:
    return Entry(
        name=request.name,
        arguments=request.arguments,
        date=result.source.date,
        value=None if result.crash else result.value,
        crash=result.crash,
        shared=result.source.shared,
        fingerprint=request.fingerprint,
    )
