"""A call in a few words, for a box of a picture or a step of the player."""

from streamsan.check.traced import api_name
from streamsan.program.calls import COPIES, HOST_WORK, Action, Memory
from streamsan.program.elements import TEMPORARY, elements, is_unnamed
from streamsan.program.listing import is_sleep
from streamsan.program.model import Call, Program, Region
from streamsan.units import format_size

_NOUNS = {Action.KERNEL: "kernel", Action.FILL: "memset"}
_MOST_NAMED = 4
"""A line of PyTorch that uses more tensors than this is labelled with its text."""


def short_noun(program: Program, call: Call) -> str:
    """What an engineer calls it: upload, download, kernel."""
    if call.row.action is Action.HOST_CODE:
        return call.row.noun
    return program.direction(call) or _NOUNS.get(call.row.action, call.op)


def work_label(program: Program, call: Call, is_terse: bool = False) -> str:
    """What a call does, such as "upload staging → on_gpu". A terse label is for a small box."""

    def names(buffers: tuple[Region, ...]) -> str:
        return ", ".join(dict.fromkeys(_buffer_name(program, b, is_terse) for b in buffers))

    if is_sleep(call):
        return "busy" if is_terse else "busy kernel"
    is_many = not 0 < len(call.buffers) <= _MOST_NAMED or call.api.endswith(".backward")
    if program.uses_torch and is_many and call.op in ("launch", *COPIES):
        return call.site.text
    if call.row.timed:
        return f"{'busy' if call.row.queued else 'works'} {call.ms:g} ms"
    if call.op in HOST_WORK:
        return f"{'reads' if call.reads else 'writes'} {names(call.buffers)}"
    what = short_noun(program, call)
    if call.op in COPIES:
        return f"{what} {names(call.reads)} → {names(call.writes)}"
    if call.row.action in (Action.KERNEL, Action.HOST_CODE) and call.buffers:
        if call.reads == call.writes:
            return f"{what} updates {names(call.reads)}"
        uses = (("reads", call.reads), ("writes", call.writes))
        return f"{what} {', '.join(f'{verb} {names(used)}' for verb, used in uses if used)}"
    if call.target is not None and not is_terse:
        return f"{call.row.action} {names(call.buffers)}"
    return f"{what} {names(call.buffers)}".rstrip()


def wait_label(program: Program, call: Call, is_promised: bool = True) -> str:
    """How the CPU waits in a call, such as "waits for side"."""
    waits_for, stream = call.row.waits_for, program.streams[call.stream].name
    awaited = program.events[call.event] if waits_for == "event" else stream
    if call.api.endswith((".done", "Query", ".query")):
        return f"finds {awaited} done"
    if not waits_for:
        return f"{'waits' if is_promised else 'may wait'} in {api_name(call) or call.op}"
    if call.hidden:
        return f"this call itself waits for {stream}"
    return "waits for the GPU" if waits_for == "device" else f"waits for {awaited}"


def _buffer_name(program: Program, buffer: Region, is_terse: bool) -> str:
    allocation = program.allocations[buffer.allocation]
    if is_unnamed(program, buffer):
        if not is_terse:
            return "an unnamed array" if allocation.name == TEMPORARY else allocation.name
        return "GPU" if allocation.memory is Memory.DEVICE else "host"
    if program.traced:
        return elements(program, buffer)
    offset = format_size(buffer.lo).replace(" ", "\N{NO-BREAK SPACE}")
    return f"{allocation.name}+{offset}" if buffer.lo else allocation.name
