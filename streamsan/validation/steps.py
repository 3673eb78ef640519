"""An idiom's copies, work and waits in the same words, from CUPTI's calls or from a trace.

What cannot change a verdict is left out: how many kernels and memsets follow one another in a
stream, how many scalars a function fetches in a row, and the events that nothing waits for.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from streamsan.program.calls import Action
from streamsan.program.model import Call, Program, Region
from streamsan.validation.idioms import Idiom

_USERS_ARRAYS = {name: name for name in "hprde"} | {"hm": "h", "pm": "p", "m": "d"}
_STREAMS = ("null", "s", "t", "b", "ptds")
"""In the order in which the idioms first have them."""
_SCALAR_BYTES = 8
_REPEATS = re.compile(r"^(work .*\n|(?:work .*\n)?fetch .*\n.*\n)\1+", re.MULTILINE)
_DRIVER_CALLS = {
    "cuLaunch|cuMemset|cuGraphLaunch": "work on {stream}",
    "cuEventRecord": "record on {stream}",
    "cuStreamWaitEvent": "{stream} waits for the event on {event}",
    "cuEvent(Synchronize|Query)": "CPU waits for the event on {event}",
    "cuStream(Synchronize|Query)": "CPU waits for {stream}",
    "cuCtxSynchronize": "CPU waits for the device",
    "cuMemAllocAsync": "allocate on {stream}",
    "cuMemFreeAsync": "free on {stream}",
    "cuMemFree": "free",
}


class _Step(NamedTuple):
    """`words` has a place for the stream, and for the stream on which the event was recorded."""

    words: str
    stream: str
    event: int | None = None


def driver_steps(idiom: Idiom, row: dict[str, Any]) -> list[str]:
    return _worded(_driver(idiom, row))


def traced_steps(idiom: Idiom, program: Program, calls: Iterable[Call]) -> list[str]:
    return _worded(_traced(idiom, program, calls))


def _driver(idiom: Idiom, row: dict[str, Any]) -> Iterator[_Step]:
    streams = {handle: name for name, handle in row["streams"].items()}
    capturing = False

    def end(address: int) -> str:
        owners = [name for name, (lo, hi) in row["arrays"].items() if lo <= address < hi]
        return str(owners[0] if owners else row["memory"][str(address)])

    for call in row["calls"]:
        name, stream = call["call"], streams.get(call.get("stream", 0), "another")
        is_pools_query = name == "cuEventQuery" and not re.search("done|[qQ]uery", idiom.code)
        if "Capture" in name:
            capturing = "Begin" in name
        elif capturing or call["status"] or is_pools_query:
            continue
        elif "Memcpy" in name:
            ends = end(call["from"]), end(call["to"])
            yield _Step(_copy(idiom, *ends, call["bytes"], "Async" in name), stream)
        else:
            words = (words for calls, words in _DRIVER_CALLS.items() if re.match(calls, name))
            yield _Step(next(words, name), stream, call.get("event"))


def _traced(idiom: Idiom, program: Program, calls: Iterable[Call]) -> Iterator[_Step]:
    streams = dict(enumerate(_STREAMS))

    def end(region: Region) -> str:
        allocation = program.allocations[region.allocation]
        return _USERS_ARRAYS.get(allocation.name, allocation.memory.value)

    for call in calls:
        row, stream = call.row, streams.get(call.stream, "another")
        match row.action:
            case Action.COPY:
                (source,), (target,) = call.reads, call.writes
                size = min(len(source), len(target))
                words = _copy(idiom, end(source), end(target), size, row.takes_stream)
            case Action.KERNEL | Action.FILL:
                words = "work on {stream}"
            case Action.RECORD:
                words = "record on {stream}"
            case Action.WAIT:
                objects = {"event": "the event on {event}", "stream": "{stream}"}
                what = objects.get(row.waits_for or "", "the device")
                words = f"{'{stream}' if row.queued else 'CPU'} waits for {what}"
            case Action.ALLOCATE if row.queued:
                words = "allocate on {stream}"
            case Action.FREE:
                words = "free on {stream}" if row.queued else "free"
            case _:
                continue
        yield _Step(words, stream, call.event)


def _copy(idiom: Idiom, source: str, target: str, size: int, is_async: bool) -> str:
    """An end is one of the user's arrays, or else the kind of memory that the library made."""
    on_device = {"device", "d", "e"} if idiom.library == "torch" else {"device"}
    if {source, target} <= on_device:
        return "work on {stream}"
    if source == "device" and target in ("pageable", "pinned") and size <= _SCALAR_BYTES:
        return "fetch a scalar on {stream}"
    how = "async" if is_async else "blocking"
    return f"{how} copy of {size} bytes from {source} to {target} on {{stream}}"


def _worded(steps: Iterable[_Step]) -> list[str]:
    """A record appears only once something waits for it, and then in its own place."""
    lines: list[str] = []
    records: dict[int | None, tuple[int, str]] = {}
    for words, stream, event in steps:
        if words.startswith("record"):
            records[event] = len(lines), stream
            lines.append("")
        elif "{event}" not in words:
            lines.append(words.format(stream=stream))
        elif event in records:
            place, recorded_on = records[event]
            lines[place] = f"record on {recorded_on}"
            lines.append(words.format(stream=stream, event=recorded_on))
    text = "".join(f"{line}\n" for line in lines if line)
    for _ in range(2):  # Runs of one step first, and then runs of work with a fetch.
        text = _REPEATS.sub(r"\1", text)
    return text.splitlines()
