"""The lines of traced code where the CPU waits without being asked to, and why it does."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from lablib.checker.traced import api_name, is_upload, where, wrapped
from lablib.programs.calls import COPIES, FREES, Memory
from lablib.programs.listing import stream_name
from lablib.programs.model import Call, Program, Site
from lablib.units import MiB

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
    (r"upload: .*", "{api} uploads from the CPU, and waits for {stream}."),
    (r"", "{api} needs a value from the GPU to go on, so it waits for {stream}."),
)
# fmt: on


class HiddenWait(NamedTuple):
    reason: str
    times: int


def hidden_waits(program: Program) -> dict[Site, HiddenWait]:
    calls = program.calls
    registered = {c.subject.allocation for c in calls if c.op == "host_register"}
    reasons: dict[Site, dict[object, str]] = defaultdict(dict)
    times: Counter[Site] = Counter()
    for index, call in enumerate(calls):
        if call.site.line and (call.hidden or _is_slow_upload(program, call, registered)):
            following = calls[index + 1 : index + 2]
            if call.op in COPIES and any(c.hidden and c.row.waits_for for c in following):
                continue
            site = call.site._replace(callers=())
            times[site] += 1
            if (kind := (call.op, call.api)) not in reasons[site]:
                reasons[site][kind] = _reason(program, call, calls[index - 1])
    return {
        site: HiddenWait(" ".join(dict.fromkeys(told.values())), times[site])
        for site, told in reasons.items()
    }


def _is_slow_upload(program: Program, call: Call, registered: set[int]) -> bool:
    return (
        is_upload(program, call)
        and program.memory_of(source := call.reads[0]) is Memory.PAGEABLE
        and source.allocation not in registered
        and len(source) > _LARGEST_UPLOAD_WITHOUT_WAIT
    )


def _reason(program: Program, call: Call, previous: Call) -> str:
    stream = stream_name(program, call.stream)
    library = "PyTorch" if program.uses_torch else "CuPy"
    anyway = ", even with non_blocking=True" if program.uses_torch else ", blocking or not"
    if call.op in FREES:
        return f"{library} calls {call.row.function}, which is seen to wait for every stream."
    if is_upload(program, call):
        return f"A large upload from pageable memory is seen to wait for {stream}{anyway}."
    if call.op in COPIES:
        return f"A download into pageable memory is seen to wait for {stream}{anyway}."
    key = f"{'upload' if is_upload(program, previous) else 'download'}: {call.api}"
    reason = next(reason for pattern, reason in _REASONS if re.search(f"{pattern}$", key))
    return reason.format(api=api_name(call), library=library, stream=stream)


def told_waits(waits: dict[Site, HiddenWait]) -> str:
    """Of many lines, those that wait most often are told."""
    shown = sorted(waits, key=lambda site: -waits[site].times)[:_SHOWN]
    lines = ["The CPU waits without being asked to:"]
    for site in filter(shown.__contains__, waits):
        reason, times = waits[site]
        lines.append(f"  {where(site)}{f' ({times:,} times)' * (times > 1)}: {site.text}")
        lines.append(wrapped(f"    {reason}"))
    return "\n".join(lines + [f"  ... and {len(waits) - _SHOWN:,} more"] * (len(waits) > _SHOWN))
