"""Answers a request from the recordings."""

import copy
from typing import Any

from lablib.recordings import store
from lablib.recordings.fingerprints import names_in
from lablib.recordings.format import Entry, Recording
from lablib.recordings.keys import experiment_key
from lablib.recordings.nearest import shown
from lablib.recordings.request import Request
from lablib.recordings.result import NOT_RECORDED_REMEDY, Result, Source
from lablib.recordings.unrecorded import Unrecorded


def look_up(request: Request, recordings: list[Recording] | None = None) -> Result:
    """The first result in `recordings`, which are by default those in use."""
    recordings = store.in_use() if recordings is None else recordings
    for recording in recordings:
        if entry := find(request, recording):
            caveat = "" if recording is store.default() else _caveat(request, entry)
            source = Source(recording.machine, False, entry.date, entry.shared, caveat=caveat)
            value = copy.deepcopy(entry.value)
            return Result(request.name, source, value, entry.crash, key=request.key)
    recorded = [entry.arguments for entry in _calls_of(request, recordings)]
    remedy = _remedy(request.arguments, recorded)
    if request.job.arguments != request.arguments:  # A program's or an exercise's run.
        return Result(request.name, Source(), remedy=remedy, key=request.key)
    return Unrecorded(
        request.name,
        Source(),
        remedy=remedy,
        key=request.key,
        request=request,
        recordings=recordings,
    )


def find(request: Request, recording: Recording) -> Entry | None:
    entry = recording.results.get(request.key or "")
    if entry is None and request.earlier_versions:
        earlier = [e for e in _calls_of(request, [recording]) if e.arguments == request.arguments]
        return max(earlier, key=lambda entry: entry.date, default=None)
    return entry


def _calls_of(request: Request, recordings: list[Recording]) -> list[Entry]:
    """The results of the request's experiment, whatever their arguments."""
    return [
        entry
        for recording in recordings
        for key, entry in recording.results.items()
        if entry.name == request.name
        and (request.earlier_versions or key == experiment_key(request.code, entry.arguments))
    ]


def _caveat(request: Request, entry: Entry) -> str:
    """What a result's source adds if the measuring code may have changed since."""
    if entry.fingerprint is None:  # Then only a figure about lablib's own speed can mislead.
        times_load_file = request.code and "load_file" in names_in(request.code[0])
        return "possibly with an earlier load_file" if times_load_file else ""
    is_current = entry.fingerprint == request.fingerprint
    return "" if is_current else "by other measuring code than today's"


def _remedy(asked: dict[str, Any], recorded: list[dict[str, Any]]) -> str:
    """Lists the recorded calls that differ in one argument, which also reveals a misspelling."""
    offers = []
    for name in asked:
        values = [call[name] for call in recorded if call | {name: asked[name]} == asked]
        if all(isinstance(value, int | float) for value in values):
            values.sort()
        if listed := dict.fromkeys(shown(name, value) for value in values):
            offers.append(f"Recorded values of {name}: {', '.join(listed)}.")
    return " ".join([NOT_RECORDED_REMEDY, *offers])
