"""The lines of traced code where the CPU waits without being asked to, and why it does."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from streamsan.check.traced import api_name, in_library, where, wrapped
from streamsan.program.calls import COPIES, FREES, Memory
from streamsan.program.listing import stream_name
from streamsan.program.model import Call, Program, Site
from streamsan.program.vocabulary import vocabulary
from streamsan.units import MiB

_SHOWN = 10
_LARGEST_UPLOAD_WITHOUT_WAIT = 2 * MiB
_VALUE = r"\.(__(float|int|index|complex)__|item|tolist|equal|allclose)"

# A wait gets the first row that matches the end of "upload: its function" or "download: ...".
# fmt: off
_REASONS = (
    (r"(ndarray\.get|cupy\.asnumpy)",
     "{api} waits for {stream} unless it is given blocking=False."),
    (r"\.(__bool__|is_nonzero|__contains__)",
     "Python needs the value for its test, so {library} downloads it and waits for {stream}."),
    (r"\.__(repr|str|format)__",
     "Printing needs the values, so {library} downloads them and waits for {stream}."),
    (_VALUE, "Python needs the value, so {library} downloads it and waits for {stream}."),
    (r"upload: torch.*\.__setitem__",
     "PyTorch uploads the value or the index from the CPU, and waits for {stream}."),
    (r"upload: torch.*\.__getitem__",
     "The index is on the CPU, so PyTorch uploads it and waits for {stream}."),
    (r"item__", "The index decides how many elements there are, so {library} waits for {stream}."),
    (r"\.(nonzero|masked_select|unique\w*|argwhere|where|bincount|repeat_interleave)",
     "The values decide how many elements {api} gives, so it waits for {stream}."),
    (r"upload: torch\.(Tensor\.(new_tensor)|tensor|as_tensor|asarray)",
     "{api} builds the tensor on the CPU, uploads it and waits for {stream}."),
    (r"load: torch\.Tensor\.(to|cuda|copy_)",
     "{api} waits for {stream} after its copy, unless it is given non_blocking=True."),
    (r"load: torch.*\.(cpu|save|load|numpy|type|type_as)",
     "{api} waits for {stream} after its copy."),
    (r"cupy\.(as)?array", "{api} waits for {stream}, which the array's interface names."),
    (r"upload: .*", "{api} uploads from the CPU, and waits for {stream}."),
    (r"", "{api} needs a value from the GPU to go on, so it waits for {stream}."),
)
# fmt: on


class HiddenWait(NamedTuple):
    reason: str
    times: int
    inside: tuple[tuple[Site, int], ...] = ()
    """The lines of installed libraries that wait, with their counts, most frequent first."""


def hidden_waits(program: Program) -> dict[Site, HiddenWait]:
    """By the user's line. The most frequent is first."""
    calls = program.calls
    registered = {call.subject.allocation for call in calls if call.op == "host_register"}
    reasons: dict[Site, dict[tuple[str, str], str]] = defaultdict(dict)
    times: Counter[Site] = Counter()
    inside: dict[Site, Counter[Site]] = defaultdict(Counter)
    for index, call in enumerate(calls[program.checked_from :], program.checked_from):
        if call.site.line and (call.hidden or _is_slow_upload(program, call, registered)):
            following = calls[index + 1 : index + 2]
            if call.op in COPIES and any(c.hidden and c.row.waits_for for c in following):
                continue  # The library's own wait, which comes next, is reported instead.
            site, kind = call.site._replace(callers=()), (call.op, call.api)
            times[site] += 1
            if call.inside:
                inside[site][call.inside] += 1
            if kind not in reasons[site]:
                reasons[site][kind] = _reason(program, call, calls[index - 1])
    waits = {}
    for site, count in times.most_common():
        reason = " ".join(dict.fromkeys(reasons[site].values()))
        waits[site] = HiddenWait(reason, count, tuple(inside[site].most_common()))
    return waits


def _is_slow_upload(program: Program, call: Call, registered: set[int]) -> bool:
    if call.op != "memcpy_async" or program.direction(call) != "upload":
        return False
    (source,) = call.reads
    is_pageable = program.memory_of(source) is Memory.PAGEABLE
    is_large = len(source) > _LARGEST_UPLOAD_WITHOUT_WAIT
    return is_pageable and is_large and source.allocation not in registered


def _reason(program: Program, call: Call, previous: Call) -> str:
    stream, words = stream_name(program, call.stream), vocabulary(program, call.api)
    if call.op in FREES:
        function = call.row.function
        return f"{words.library} calls {function}, which is seen to wait for every stream."
    if call.op in COPIES:
        copy = "A large upload from" if program.direction(call) == "upload" else "A download into"
        return f"{copy} pageable memory is seen to wait for {stream}, {words.despite_options}."
    follows_upload = previous.op == "memcpy_async" and program.direction(previous) == "upload"
    key = f"upload: {call.api}" if follows_upload else f"download: {call.api}"
    reason = next(reason for pattern, reason in _REASONS if re.search(f"{pattern}$", key))
    return reason.format(api=api_name(call), library=words.library, stream=stream)


def describe_waits(waits: dict[Site, HiddenWait]) -> str:
    """The part of a report that lists the waits. Of many, it shows the most frequent."""
    lines = ["The CPU waits without being asked to:"]
    for site, wait in list(waits.items())[:_SHOWN]:
        lines.append(f"  {where(site)}{_times(wait.times)}: {site.text}")
        lines += [f"    {in_library(own)}{_times(n)}" for own, n in wait.inside[:_SHOWN]]
        lines.append(wrapped(f"    {wait.reason}"))
    if len(waits) > _SHOWN:
        lines.append(f"  ... and {len(waits) - _SHOWN:,} more")
    return "\n".join(lines)


def _times(count: int) -> str:
    return f" ({count:,} times)" if count > 1 else ""
