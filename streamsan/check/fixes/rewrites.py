"""Writers that order a pair of calls by changing their streams or buffers."""

import ast
import math
import re
from functools import partial
from itertools import islice

from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.pair import Pair
from streamsan.check.fixes.source_line import SourceLine, function_name
from streamsan.check.fixes.syntax import assigned_in
from streamsan.check.fixes.user_code import first_statement, on_self, wrap
from streamsan.check.model import Verdict
from streamsan.program.calls import FREES, Memory
from streamsan.program.listing import stream_name
from streamsan.program.model import DEFAULT_STREAM


def new_buffer(change: Change, pair: Pair) -> str:
    """Allocate a pinned buffer in each round of a loop that refills one. This is for PyTorch."""
    line = pair.common_lines[1]
    name = _refilled_buffer(pair, line)
    allocate = pair.spell(change, line, "new_pinned", array=name)
    change.draft(line.file).before(line.statement, f"{name} = {allocate}")
    _note_renaming(change, pair, line, name)
    return "Fill a new pinned buffer each time. PyTorch keeps the old one until its copy is over."


def second_buffer(change: Change, pair: Pair) -> str:
    """Let two pinned buffers take turns, each with an event, in a loop that refills one."""
    use, refill = pair.common_lines
    name = _refilled_buffer(pair, refill)
    if len(refill.statements) > 1:
        raise NoEdit
    draft = change.draft(refill.file)
    if any(loop in use.loops for loop in refill.loops):
        place, add = refill, partial(draft.before, refill.loops[-1])
    elif maker := pair.line_making_attribute:
        place, add = maker, partial(draft.after, maker.statement)
    else:
        raise NoEdit
    owner, dot, stem = name.rpartition(".")
    spare = owner + dot + refill.file.unused_name(stem)
    event, spare_event = (owner + dot + n for n in islice(refill.file.unused_names("done"), 2))
    new_event = pair.spell(change, place, "new_event")

    add(f"{spare} = {_allocating_code(change, pair, place, name)}")
    add(f"{event}, {spare_event} = {new_event}, {new_event}")
    draft.before(refill.statement, f"{name}, {spare} = {spare}, {name}")
    draft.before(refill.statement, f"{event}, {spare_event} = {spare_event}, {event}")
    pair.add_before(change, refill, pair.wait_for_event(change, refill, event))
    pair.add_after(change, use, pair.record(change, use, event))
    _note_renaming(change, pair, refill, name)
    return "Use a second buffer, so that the rounds take turns and still overlap."


def _note_renaming(change: Change, pair: Pair, refill: SourceLine, name: str) -> None:
    """A name may take another buffer if the refill reads none of it, and no alias uses it later."""
    change.moves_data = True
    is_own = name.startswith("self.") or len(refill.scopes) == 1
    change.doubt_unless(is_own or refill.function_binding(name) is refill.scopes[0])
    change.doubt_unless(pair.conflict.verdict is not Verdict.LIFETIME)
    allocation, calls = pair.conflict.second.buffer.allocation, pair.program.calls
    first_refill = next(index for index, call in enumerate(calls) if refill.leads_to(call.site))
    users = set()
    for call in calls[first_refill:]:
        if any(buffer.allocation == allocation for buffer in call.buffers):
            users.add(call.site)
            is_read = any(buffer.allocation == allocation for buffer in call.reads)
            change.doubt_unless(not (is_read and refill.leads_to(call.site)))
    for site in users:
        lines = [line for line in pair.code.line_at(site).stack if line.reads(name)]
        if name.startswith("self."):
            change.doubt_unless(any(line.owner is refill.owner for line in lines))
        else:
            change.doubt_unless(any(line.shares_names(refill) for line in lines))


def _refilled_buffer(pair: Pair, line: SourceLine) -> str:
    """The line's name for the pinned buffer that the second call fills afresh in every round."""
    buffer = pair.conflict.second.buffer
    allocation = pair.program.allocations[buffer.allocation]
    size = allocation.size
    if layout := allocation.layout:  # A pool's block may be larger than its array.
        size = math.prod(layout.shape) * layout.itemsize
    is_refill = pair.later.op == "host_write" and len(buffer) >= size and pair.repeats
    if is_refill and allocation.memory in (Memory.PINNED, Memory.MAPPED):
        for name in (allocation.name, on_self(allocation.name)):
            if "[" not in name and line.reads(name):
                return name
    raise NoEdit


def _allocating_code(change: Change, pair: Pair, line: SourceLine, name: str) -> str:
    """The code for another such buffer. If the user frees the first, a second one would leak."""
    allocation = pair.conflict.second.buffer.allocation
    frees = (call for call in pair.program.calls if call.op in FREES)
    is_freed = any(free.subject.allocation == allocation for free in frees)
    if is_freed or (line.loops and name in assigned_in(line.loops[-1])):
        raise NoEdit
    for maker in pair.code.line_allocating(allocation).stack:
        if maker.shares_names(line) and name in maker.values:
            code = ast.unparse(maker.values[name])
            if not pair.program.traced or re.match(r"[\w.]*(empty|zeros)_pinned\(", code):
                return code
    return pair.spell(change, line, "new_pinned", array=name)


def upload_a_copy(change: Change, pair: Pair) -> str:
    """Upload a copy of a buffer, in a loop that changes a part of it, or changes it in place."""
    source = pair.conflict.first
    is_pinned = pair.program.memory_of(source.buffer) is not Memory.PAGEABLE
    if not (source.verb == "reads" and is_pinned and pair.on_cpu and pair.repeats):
        raise NoEdit
    line = pair.first_line
    operand = line.operand(pair.earlier.api)
    copy = pair.spell(change, line, "pinned_copy", array=ast.unparse(operand))
    change.draft(line.file).replace(operand, copy)
    return "Upload a copy, so that the CPU can change the original without waiting."


def same_stream(change: Change, pair: Pair, in_traced_code: bool = True) -> str:
    """Move the second call to the first's stream, if no other line uses its own stream."""
    if pair.program.traced and not in_traced_code:
        raise NoEdit
    line, later = pair.second_line, pair.later
    given = line.stream_given(function_name(later))
    if not (isinstance(given, ast.Name) and isinstance(given.ctx, ast.Load)):
        raise NoEdit
    users = {c.site for c in pair.program.calls if c.stream == later.stream and c.op != "stream"}
    if len(users) > 1 or pair.on_cpu:
        raise NoEdit
    first = pair.first_line
    if first != line and change.edits_statement(first.statements[-1]):
        raise NoEdit  # The lines race both ways, and would only exchange their streams.
    change.draft(line.file).replace(given, pair.code.stream(change, line, pair.first))
    stream = stream_name(pair.program, pair.earlier.stream)
    return f"Queue both on {stream}, which runs them in order."


def same_stream_in_thread(change: Change, pair: Pair) -> str:
    """Give a thread the first call's stream, since a new thread starts on the default stream."""
    starter, worker = pair.first_line.stack[0], pair.second_line.stack[0]
    if pair.on_cpu or pair.later.stream != DEFAULT_STREAM or starter.is_in_default_stream:
        raise NoEdit
    function = worker.scopes[0]
    is_in_new_thread = pair.later.thread and pair.later.thread != pair.earlier.thread
    if not (is_in_new_thread and isinstance(function, ast.FunctionDef)):
        raise NoEdit
    body = function.body[function.body.index(first_statement(function)) :]
    stream = pair.code.stream(change, worker, pair.first)
    wrap(change, worker, body, pair.spell(change, worker, "using_stream", stream=stream))
    return f"Make {stream} the current stream in the thread too."
