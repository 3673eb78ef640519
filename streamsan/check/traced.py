"""A traced program in its author's words: the lines, and what the library did underneath."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamsan.check.clocks import starts_on_cpu
from streamsan.check.dialects import TORCH
from streamsan.check.model import Access, Conflict
from streamsan.check.nouns import installed_name, on_line
from streamsan.program.calls import CALLS, Action, Memory
from streamsan.program.elements import array_name
from streamsan.program.listing import stream_name
from streamsan.program.model import DEFAULT_STREAM, Call, Program, Site
from streamsan.program.parts import cell_of
from streamsan.program.vocabulary import vocabulary

_CALLERS_SHOWN, _WIDTH = 3, 96
_UPLOADS = {
    "ndarray.set": ", and neither waits for it nor holds its source",
    "cupy.array": ", and takes no snapshot of a pinned source",
    "cupy.asarray": ", and takes no snapshot of a pinned source",
}


def file_name(file: str) -> str:
    """A file's name without its folder, or a cell's number. "" for a name that says nothing."""
    if (cell := cell_of(file)) is not None:
        return f"cell [{cell}]"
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
    """Names the two arrays that a pool may give one block, as in "x and a later x"."""
    numbers = [access.buffer.allocation for access in conflict.accesses]
    old, new = (array_name(program, number) for number in numbers)
    one, other = (program.allocations[number].site for number in numbers)
    is_same_attribute = "." in old and old.partition(".")[2] == new.partition(".")[2]
    is_same_assignment = one and one == other and one.text.startswith(f"{old} = ")
    if new == old or is_same_attribute or is_same_assignment:
        new = f"a later {'one' if ' ' in old else old}"
    return f"{old} and {new}"


def access_lines(program: Program, accesses: Sequence[Access]) -> Iterator[str]:
    """Each access with the lines that led to it. Those that led to both are shown once."""
    calls = [program.calls[access.call] for access in accesses]
    width = max(len(where(call.site)) for call in calls)
    stacks = [_callers(call.site) for call in calls]
    shared = [caller for caller in stacks[0] if len(stacks) > 1 and caller in stacks[1]]
    for access, call, stack in zip(accesses, calls, stacks, strict=True):
        yield f"  {where(call.site):<{width}}  {access.verb + ':':<7} {call.site.text}"
        if call.inside:
            yield f"    {in_library(call.inside)}"
        if call.captured:
            yield f"    captured at {where(call.captured)}: {call.captured.text}"
        for caller in [caller for caller in stack if caller not in shared][:_CALLERS_SHOWN]:
            yield f"    called from {where(caller)}: {caller.text}"
    for caller in shared[:_CALLERS_SHOWN]:
        yield f"    both called from {where(caller)}: {caller.text}"


def in_library(site: Site) -> str:
    return f"in {installed_name(site)}, line {site.line}: {site.text}"


def _callers(site: Site) -> list[Site]:
    """The other lines that led to this one, each once. A comprehension calls from its own line."""
    return list(dict.fromkeys((site._replace(callers=()), *site.callers)))[1:]


def wrapped(text: str) -> str:
    return textwrap.fill(
        text, _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def api_name(call: Call) -> str:
    """What the user called. For an operator or a private function, that is the line."""
    if re.search(r"\._\w+$", call.api):
        return "The library's line" if call.inside else call.site.place.capitalize()
    return re.sub(r"^runtime\.|^torch\.(\w+\.)*(?=[A-Z]\w*\.)", "", call.api)


def underneath(program: Program, accesses: Sequence[Access]) -> str:
    """What the library did for these accesses, and what became of a dropped block."""
    calls = [program.calls[access.call] for access in accesses]
    sentences = []
    for access, call in zip(accesses, calls, strict=True):
        if call.api:
            sentences.append(_library_step(program, access, is_first=access is accesses[0]))
    allocations = {access.buffer.allocation for access in accesses}
    is_reuse = len(allocations) > 1
    if is_reuse:
        sentences.append(_dropped(program, min(allocations)))
    queued = [call for call in calls if call.row.queued]
    in_default_stream = [call for call in queued if call.stream == DEFAULT_STREAM]
    in_side_stream = [
        c for c in queued if c.stream != DEFAULT_STREAM and c.api.startswith("torch.")
    ]
    if in_default_stream and in_side_stream:
        if not is_reuse:
            sentences.append("PyTorch's side streams are non-blocking.")
        if any(call.thread for call in in_default_stream):
            sentences.append(
                "A new thread starts on the default stream, whichever its maker was on."
            )
    if any(access.buffer in program.calls[access.call].workspace for access in accesses):
        sentences.append("Such a call may also use workspace that the library provides.")
    if any(call.assumed for call in calls):
        sentences.append(
            "Which elements the kernel touches is assumed: it may read all of each array, "
            "and write each that is not const."
        )
    return " ".join(dict.fromkeys(filter(None, sentences)))


def _dropped(program: Program, allocation: int) -> str:
    """Says where a block was dropped, and where it went."""
    made = program.allocations[allocation]
    lease = made.lease
    if lease is None or lease.drop is None:
        return ""
    name = array_name(program, allocation)
    goes = f"The last reference to {name} goes during {lease.drop.site.place}"
    if lease.stream is None:
        memory = "device" if made.memory is Memory.DEVICE else "pinned"
        return f"{goes}, and its block returns to the {memory} pool at once."
    home = stream_name(program, lease.stream)
    text = f"{goes}, and its block goes back to {home}, which allocated it."
    named = [stream_name(program, s) for s, _ in lease.drop.awaited if s != lease.stream]
    if named:
        text += f" record_stream has named only {' and '.join(named)}."
    return text


def _library_step(program: Program, access: Access, is_first: bool) -> str:
    """Says what the library did to make this access."""
    call = program.calls[access.call]
    api = api_name(call)
    on = f" on {stream_name(program, call.stream)}" if call.row.queued else ""
    if call.captured:
        return f"{api} queues the captured work{on}, with the addresses that it had at the capture."
    if call.op == "launch":
        if call.api.endswith((".backward", "autograd.grad")):
            return f"The backward pass queues a kernel{on}, where its forward operation ran."
        return f"{api} queues a kernel{on}."
    if call.row.action is Action.HOST_CODE and not call.row.queued:
        return f"{api} uses the host memory during the call."
    if api == call.row.function:
        return f"{api} goes{on}." if call.row.queued else ""
    return f"{api} calls {call.row.function}{on}{_copy_remark(program, access, is_first)}."


def _copy_remark(program: Program, access: Access, is_first: bool) -> str:
    """A clause on whether the library waits for its copy, or "" if there is nothing to say."""
    call = program.calls[access.call]
    direction = program.direction(call)
    if direction and call.api in ("ndarray.get", "cupy.asnumpy"):
        return ", and waits for it afterwards only if blocking is true"
    if is_first and call.api.startswith("torch.") and direction in ("upload", "download"):
        is_waited_for = any(c.hidden for c in program.calls[access.call + 1 : access.call + 2])
        return "" if is_waited_for else ", and does not wait for it, since non_blocking is true"
    if call.op == "memcpy_async" and direction == "upload" and access.verb == "reads":
        return _UPLOADS.get(call.api, "")
    return ""


def is_replayed_late(program: Program, accesses: Sequence[Access]) -> bool:
    """Whether a graph uses a block that has been dropped."""
    for access in accesses:
        lease = program.allocations[access.buffer.allocation].lease
        is_dropped = lease and lease.drop and lease.drop.next_call <= access.call
        if is_dropped and program.calls[access.call].captured:
            return True
    return False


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
        f"with it. Or call {wait} before {later}."
    )


def _stream_code(program: Program, call: Call) -> str:
    """The code for a call's stream. One without a name is described, in brackets."""
    name = program.streams[call.stream].name
    if call.stream == DEFAULT_STREAM:
        return TORCH.spell("default_stream")
    return f"({name})" if " " in name else name


def in_cuda_words(program: Program, text: str) -> str:
    """A remedy that is written for the `cuda` object, in the words of a traced program."""
    words = vocabulary(program)
    text = text.replace("array", words.array).replace("a graph or a pointer", words.address_holder)
    text = text.replace('Leave the kind at "default"', "Pass cudaMemcpyDefault as the kind")
    return re.sub(r"\bcuda\.(\w+)", lambda m: CALLS[m[1]].function if m[1] in CALLS else m[0], text)
