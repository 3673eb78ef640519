"""A traced program in its author's words: the lines, and what the library did underneath."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from lablib.checker.clocks import starts_on_cpu
from lablib.checker.dialects import TORCH
from lablib.checker.model import Access, Conflict
from lablib.checker.nouns import noun, on_line
from lablib.programs.calls import CALLS, COPIES, Action, Memory
from lablib.programs.elements import array_name
from lablib.programs.listing import stream_name
from lablib.programs.model import DEFAULT_STREAM, Call, Program, Site

_CALLERS_SHOWN, _WIDTH = 3, 96
_UPLOADS = {
    "ndarray.set": ", and neither waits for it nor holds its source",
    "cupy.array": ", and takes no snapshot of a pinned source",
    "cupy.asarray": ", and takes no snapshot of a pinned source",
}


def file_name(file: str) -> str:
    """A notebook's cell has a file name that means nothing to its author."""
    return "" if file.startswith("<") or "ipykernel_" in file else Path(file).name


def where(site: Site) -> str:
    if not site.line:
        return "after the return"
    return f"{file_name(site.file)}, line {site.line}".removeprefix(", ")


def both_lines(sites: Sequence[Site]) -> str:
    one, other = sites[0], sites[-1]
    if one.file != other.file or not (one.line and other.line):
        return f"{where(one)} and {where(other)}"
    return where(one) if one.line == other.line else f"{where(one)} and line {other.line}"


def both_owners(program: Program, conflict: Conflict) -> str:
    """The two that a pool may give one block. What one line makes twice gets one name."""
    numbers = [access.buffer.allocation for access in conflict.accesses]
    old, new = (array_name(program, number) for number in numbers)
    one, other = (program.allocations[number].site for number in numbers)
    is_one_attribute = "." in old and old.partition(".")[2] == new.partition(".")[2]
    if (
        new == old
        or is_one_attribute
        or (one and one == other and one.text.startswith(f"{old} = "))
    ):
        new = f"a later {'one' if ' ' in old else old}"
    return f"{old} and {new}"


def access_lines(program: Program, accesses: Sequence[Access]) -> Iterator[str]:
    """Each access with the lines that led to it. Those that led to both are told once."""
    calls = [program.calls[access.call] for access in accesses]
    width = max(len(where(call.site)) for call in calls)
    ways = [_callers(call.site) for call in calls]
    shared = [caller for caller in ways[0] if len(ways) > 1 and caller in ways[1]]
    for access, call, way in zip(accesses, calls, ways, strict=True):
        yield f"  {where(call.site):<{width}}  {access.verb + ':':<7} {call.site.text}"
        if call.captured:
            yield f"    captured at {where(call.captured)}: {call.captured.text}"
        for caller in [caller for caller in way if caller not in shared][:_CALLERS_SHOWN]:
            yield f"    called from {where(caller)}: {caller.text}"
    for caller in shared[:_CALLERS_SHOWN]:
        yield f"    both called from {where(caller)}: {caller.text}"


def _callers(site: Site) -> list[Site]:
    """A comprehension is called from its own line, which is not worth telling."""
    return list(dict.fromkeys((site._replace(callers=()), *site.callers)))[1:]


def wrapped(text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def api_name(call: Call) -> str:
    """What the user called. For an operator or a private function, that is the line."""
    if re.search(r"\._\w+$", call.api):
        return f"Line {call.site.line}"
    return re.sub(r"^runtime\.|^torch\.(\w+\.)*(?=[A-Z]\w*\.)", "", call.api)


def underneath(program: Program, accesses: Sequence[Access]) -> str:
    """What the library did for these accesses, and what became of a dropped block."""
    calls = [program.calls[access.call] for access in accesses]
    told = [_did(program, a, a is accesses[0]) for a in accesses if program.calls[a.call].api]
    old, *new = sorted({access.buffer.allocation for access in accesses})
    if new:
        told.append(_dropped(program, old))
    queued = [call for call in calls if call.row.queued]
    if program.uses_torch and len({call.stream == DEFAULT_STREAM for call in queued}) > 1:
        told += ["PyTorch's side streams are non-blocking."] * (not new)
        if any(call.thread and call.stream == DEFAULT_STREAM for call in queued):
            told.append("A new thread starts on the default stream, whichever its maker was on.")
    if any(access.buffer in program.calls[access.call].workspace for access in accesses):
        told.append("Such a call may also use workspace that the library provides.")
    if any(call.assumed for call in calls):
        told.append(
            "Which elements the kernel touches is assumed: it may read all of each array, "
            "and write each that is not const."
        )
    return " ".join(dict.fromkeys(filter(None, told)))


def _dropped(program: Program, allocation: int) -> str:
    made = program.allocations[allocation]
    if not (made.lease and (drop := made.lease.drop)):
        return ""
    goes = (
        f"The last reference to {array_name(program, allocation)} goes during line {drop.site.line}"
    )
    if made.lease.stream is None:
        memory = "device" if made.memory is Memory.DEVICE else "pinned"
        return f"{goes}, and its block returns to the {memory} pool at once."
    home = stream_name(program, made.lease.stream)
    named = [stream_name(program, s) for s, _ in drop.awaited if s != made.lease.stream]
    only = f" record_stream has named only {' and '.join(named)}." * bool(named)
    return f"{goes}, and its block goes back to {home}, which allocated it.{only}"


def _did(program: Program, access: Access, is_first: bool) -> str:
    call = program.calls[access.call]
    who, on = api_name(call), f" on {stream_name(program, call.stream)}" * call.row.queued
    if call.captured:
        return f"{who} queues the captured work{on}, with the addresses that it had at the capture."
    if call.op == "launch":
        if call.api.endswith((".backward", "autograd.grad")):
            return f"The backward pass queues a kernel{on}, where its forward operation ran."
        return f"{who} queues a kernel{on}."
    if call.row.action is Action.HOST_CODE and not on:
        return f"{who} uses the host memory during the call."
    more = _UPLOADS.get(call.api, "") * (is_upload(program, call) and access.verb == "reads")
    if call.api in ("ndarray.get", "cupy.asnumpy") and call.op in COPIES:
        more = ", and waits for it afterwards only if blocking is true"
    elif is_first and call.api.startswith("torch.") and noun(program, access.call).endswith("load"):
        is_waited_for = any(c.hidden for c in program.calls[access.call + 1 : access.call + 2])
        more = "" if is_waited_for else ", and does not wait for it, since non_blocking is true"
    if who == call.row.function:
        return on and f"{who} goes{on}."
    return f"{who} calls {call.row.function}{on}{more}."


def is_upload(program: Program, call: Call) -> bool:
    if call.op != "memcpy_async":
        return False
    return [program.memory_of(buffer) is Memory.DEVICE for buffer in call.buffers] == [False, True]


def is_replayed_late(program: Program, accesses: Sequence[Access]) -> bool:
    """Whether a graph uses a block that has been dropped."""
    leases = ((a.call, program.allocations[a.buffer.allocation].lease) for a in accesses)
    return any(
        program.calls[index].captured and lease and lease.drop and lease.drop.next_call <= index
        for index, lease in leases
    )


def needs_record_stream(program: Program, conflict: Conflict) -> bool:
    """Whether a dropped block's last use was in another stream than the one that gets it back."""
    first, second = conflict.accesses
    lease = program.allocations[first.buffer.allocation].lease
    return (
        first.buffer.allocation != second.buffer.allocation
        and lease is not None
        and lease.stream not in (None, program.calls[first.call].stream)
        and not is_replayed_late(program, conflict.accesses)
    )


def advice(program: Program, conflict: Conflict) -> str:
    """What orders a conflict, for when no edit could be checked."""
    first, second = (program.calls[access.call] for access in conflict.accesses)
    earlier, later = (on_line(program, access.call) for access in conflict.accesses)
    if not program.uses_torch:
        how = f"such as by synchronizing {stream_name(program, first.stream)} between them"
        return f"Make {later} wait for {earlier}, {how}."
    other = _stream_code(program, first)
    wait = TORCH.spell("wait_stream", stream=_stream_code(program, second), other=other)
    if starts_on_cpu(second, conflict.second):
        wait = TORCH.spell("wait_for_stream", stream=other)
    if not needs_record_stream(program, conflict):
        return f"Make {later} wait for {earlier}: call {wait} between them."
    name = array_name(program, conflict.first.buffer.allocation)
    record = TORCH.spell("record_stream", array="tensor" if " " in name else name, stream=other)
    return (
        f"Call {record} before {name} is dropped, and likewise for the tensors that are made "
        f"with it. Or call {wait} before line {second.site.line}."
    )


def _stream_code(program: Program, call: Call) -> str:
    """A stream that has no name in the user's code is described, in brackets."""
    name = program.streams[call.stream].name
    if call.stream == DEFAULT_STREAM:
        return TORCH.spell("default_stream")
    return f"({name})" if " " in name else name


def in_cuda_words(program: Program, text: str) -> str:
    """A remedy that is written for the `cuda` object, in the words of a traced program."""
    if program.uses_torch:
        text = text.replace("array", "tensor").replace("a graph or a pointer", "a graph")
    text = text.replace('Leave the kind at "default"', "Pass cudaMemcpyDefault as the kind")
    return re.sub(r"\bcuda\.(\w+)", lambda m: CALLS[m[1]].function if m[1] in CALLS else m[0], text)
