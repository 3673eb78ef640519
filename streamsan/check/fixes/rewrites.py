"""Writers that order a pair of calls by changing their arguments, streams or buffers."""

import ast
import math
from itertools import islice

from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.pair import Pair
from streamsan.check.fixes.source_line import SourceLine, function_name
from streamsan.check.fixes.syntax import File, end, start
from streamsan.check.fixes.user_code import on_self, wrap
from streamsan.check.traced import api_name
from streamsan.program.calls import FREES, Memory
from streamsan.program.listing import stream_name
from streamsan.program.model import DEFAULT_STREAM

_TAKE_BLOCKING = ("ndarray.get", "cupy.asnumpy", "cupy.array", "cupy.asarray")


def pass_blocking(change: Change, pair: Pair, only_if_futile: bool = False) -> str:
    """Make a copy of CuPy's wait. `blocking=False` is futile if the copy overlaps with nothing."""
    line, api = pair.first_line, pair.earlier.api
    call = line.call_of(api)
    if call is None or api not in _TAKE_BLOCKING:
        raise NoEdit
    given = next((keyword.value for keyword in call.keywords if keyword.arg == "blocking"), None)
    if only_if_futile and not (given and pair.is_needed_at_once):
        raise NoEdit
    if given:
        change.draft(line.file).replace(given, "True")
    else:
        opening = line.file.segment(call).removesuffix(")").rstrip().rstrip(",")
        change.draft(line.file).replace(call, f"{opening}, blocking=True)")
    return f"Pass blocking=True, so that {api} waits for its copy."


def drop_non_blocking(change: Change, pair: Pair, only_if_futile: bool = False) -> str:
    """Make a copy of PyTorch's wait. `non_blocking` is futile if the copy overlaps with nothing."""
    line = pair.first_line
    is_pageable = Memory.PAGEABLE in map(pair.program.memory_of, pair.earlier.buffers)
    is_futile = pair.is_needed_at_once or (pair.on_cpu and is_pageable)
    given = [(call, k) for call in line.calls for k in call.keywords if k.arg == "non_blocking"]
    if not given or (only_if_futile and not is_futile):
        raise NoEdit
    replaced_up_to = (0, 0)
    for call, keyword in sorted(given, key=lambda found: start(found[0])):
        if start(call) >= replaced_up_to:
            change.draft(line.file).replace(call, _without_keyword(line.file, call, keyword))
            replaced_up_to = end(call)
    return f"Drop non_blocking, so that {api_name(pair.earlier)} waits for its copy."


def _without_keyword(file: File, call: ast.Call, keyword: ast.keyword) -> str:
    before = file.between(start(call), (keyword.lineno, keyword.col_offset))
    after = file.between(end(keyword.value), end(call))
    if after.startswith(","):
        return before + after.removeprefix(",").lstrip()
    return before.rstrip().rstrip(",") + after


def new_buffer(change: Change, pair: Pair) -> str:
    """Allocate a pinned buffer in each round of a loop that refills one. This is for PyTorch."""
    line = pair.common_lines[1]
    name = _refilled_buffer(pair, line)
    allocate = pair.spell(change, line, "new_pinned", array=name)
    change.draft(line.file).before(line.statement, f"{name} = {allocate}")
    change.moves_data = True
    return "Fill a new pinned buffer each time. PyTorch keeps the old one until its copy is over."


def second_buffer(change: Change, pair: Pair) -> str:
    """Let two pinned buffers take turns, each with an event, in a loop that refills one."""
    use, refill = pair.common_lines
    name = _refilled_buffer(pair, refill)
    loop = next((loop for loop in refill.loops if loop in use.loops), None)
    if loop is None or not name.isidentifier() or len(refill.statements) > 1:
        raise NoEdit
    allocate = _allocating_code(pair, refill, name)
    spare = refill.file.unused_name(name)
    event, spare_event = islice(refill.file.unused_names("done"), 2)
    new_event = pair.spell(change, refill, "new_event")

    draft = change.draft(refill.file)
    draft.before(refill.loops[-1], f"{spare} = {allocate}")
    draft.before(refill.loops[-1], f"{event}, {spare_event} = {new_event}, {new_event}")
    draft.before(loop.body[0], f"{name}, {spare} = {spare}, {name}")
    draft.before(loop.body[0], f"{event}, {spare_event} = {spare_event}, {event}")
    draft.before(refill.statement, pair.wait_for_event(change, refill, event))
    draft.after(use.statement, pair.record(change, use, event))
    change.moves_data = True
    return "Use a second buffer, so that the rounds take turns and still overlap."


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


def _allocating_code(pair: Pair, line: SourceLine, name: str) -> str:
    """The expression that made the buffer. If the user frees it, a second one would leak."""
    allocation = pair.conflict.second.buffer.allocation
    frees = (call for call in pair.program.calls if call.op in FREES)
    if any(free.subject.allocation == allocation for free in frees):
        raise NoEdit
    for maker in pair.code.line_allocating(allocation).stack:
        is_before_loop = maker.shares_function(line) and line.loops[-1] not in maker.loops
        if is_before_loop and name in maker.values:
            return ast.unparse(maker.values[name])
    raise NoEdit


def upload_a_copy(change: Change, pair: Pair) -> str:
    """Upload a copy of a buffer, in a loop that changes a part of it, or changes it in place."""
    if not (pair.conflict.first.verb == "reads" and pair.on_cpu and pair.repeats):
        raise NoEdit
    line = pair.first_line
    operand = line.operand(pair.earlier.api)
    copy = pair.spell(change, line, "pinned_copy", array=ast.unparse(operand))
    change.draft(line.file).replace(operand, copy)
    return "Upload a copy, so that the CPU can change the original without waiting."


def same_stream(change: Change, pair: Pair) -> str:
    """Move the second call to the first's stream, if no other line uses its own stream."""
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
    body = function.body if ast.get_docstring(function) is None else function.body[1:]
    stream = pair.code.stream(change, worker, pair.first)
    wrap(change, worker, body, pair.spell(change, worker, "using_stream", stream=stream))
    return f"Make {stream} the current stream in the thread too."
