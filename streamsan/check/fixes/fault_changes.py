"""The changes that may remove a fault, which is a call that is wrong whatever the timing."""

import ast
from collections.abc import Iterator
from functools import partial

from streamsan.check.dialects import dialect_of
from streamsan.check.fixes import dropped_blocks
from streamsan.check.fixes.change import Attempt, Change, NoEdit, distinct
from streamsan.check.fixes.source_line import SourceLine, function_name
from streamsan.check.fixes.user_code import UserCode, spell
from streamsan.check.model import Access, Fault
from streamsan.program.calls import Memory
from streamsan.program.elements import array_name


def fault_changes(code: UserCode, fault: Fault, advice: str) -> Iterator[Change]:
    """The best come first. `advice` is the fault's remedy, in the words of the user's library."""
    return distinct(_attempts(code, fault, advice))


def _attempts(code: UserCode, fault: Fault, advice: str) -> Iterator[Attempt]:
    access, earlier = fault.access, fault.earlier
    if fault.situation == "pool reuse":
        use = min(fault.accesses, key=lambda each: each.buffer.allocation)
        dropped = use.buffer.allocation
        yield partial(dropped_blocks.copy_into, code, dropped)
        yield partial(dropped_blocks.keep, code, dropped, use.call)
        yield partial(dropped_blocks.keep_where_made, code, dropped, use.call)
        yield partial(dropped_blocks.own_pool, code, dropped)
    elif fault.situation == "copy arguments":
        yield partial(_default_kind, code, access.call, advice)
    elif fault.situation == "reach" and code.program.memory_of(access.buffer) is Memory.PAGEABLE:
        yield partial(_allocate_pinned, code, access.buffer.allocation)
    elif _is_surplus(fault):
        yield partial(_delete_call, code, access.call)
        if earlier and earlier.verb == "frees":
            yield from _moves(code, earlier)
    elif earlier and (earlier.verb, access.verb) == ("registers", "frees"):
        if any(call.op == "host_unregister" for call in code.program.calls[access.call :]):
            yield from _moves(code, access)
        for whole_device in (False, True):
            yield partial(_add_unregister, code, earlier, access, whole_device)
    elif earlier and earlier.verb in ("frees", "unregisters"):
        line = code.program.calls[access.call].site.line
        yield from _moves(code, earlier, f", unless line {line} means another buffer")


def _is_surplus(fault: Fault) -> bool:
    """Whether it is a second free or registration, or unregisters what is not registered."""
    verb = fault.access.verb
    if fault.earlier is None:
        return verb == "unregisters"
    return verb == fault.earlier.verb and verb in ("frees", "registers")


def _default_kind(code: UserCode, index: int, advice: str) -> Change:
    call = code.program.calls[index]
    line, node = _written_call(code, index)
    position = 3 if code.program.traced else 2  # CUDA's own copies also take a size.
    named = [keyword.value for keyword in node.keywords if keyword.arg == "kind"]
    kinds = named or node.args[position:]
    if not kinds:
        raise NoEdit
    change = Change(advice)
    default = spell(change, line, dialect_of(code.program, call.api), "default_kind")
    change.draft(line.file).replace(kinds[0], default)
    return change


def _allocate_pinned(code: UserCode, allocation: int) -> Change:
    """Allocate and free a pageable buffer of the `cuda` object as pinned memory."""
    if code.program.traced:
        raise NoEdit
    name = array_name(code.program, allocation)
    change = Change(f"Allocate {name} as pinned memory, which the GPU can reach.")
    pinned_ops = {"pageable": "host_alloc", "release": "free_host"}
    for index, call in enumerate(code.program.calls):
        if call.op in pinned_ops and call.subject.allocation == allocation:
            line, node = _written_call(code, index)
            if call.op == "pageable" and isinstance(value := line.values.get(name), ast.Call):
                node = value  # The line may allocate other buffers too.
            change.draft(line.file).replace(node.func, f"{line.cuda_object}.{pinned_ops[call.op]}")
    return change


def _delete_call(code: UserCode, index: int) -> Change:
    line, node = _written_call(code, index)
    statement = line.file.statement_of(node)
    if not isinstance(statement, ast.Expr):
        raise NoEdit
    change = Change(f"Remove the call on line {line.number}, which can only fail.")
    change.draft(line.file).delete(statement)
    return change


def _add_unregister(code: UserCode, pin: Access, free: Access, whole_device: bool) -> Change:
    """Unregister a range before the call that releases it, or else after its last use."""
    line, node = _written_call(code, pin.call)
    function = ast.unparse(node.func).replace("Register", "Unregister")
    function = function.replace("host_register", "host_unregister")
    if not node.args:
        raise NoEdit
    unregister = f"{function}({line.file.segment(node.args[0])})"
    name = array_name(code.program, pin.buffer.allocation)
    change = Change(f"Unregister {name} once its last use is over.")
    draft = change.draft(line.file)
    if code.program.traced:  # An array is released when it is dropped, by no call of the user's.
        place, add = _holding(code, _last_use(code, pin), line), draft.after
    else:
        release, node = _written_call(code, free.call)
        if not release.shares_function(line):
            raise NoEdit
        place, add = line.file.statement_of(node), draft.before
    if wait := _wait_for_uses(change, code, pin, line.at(place), whole_device):
        add(place, wait)
    add(place, unregister)
    return change


def _moves(code: UserCode, end: Access, caveat: str = "") -> Iterator[Attempt]:
    verb = "Free" if end.verb == "frees" else "Unregister"
    name = array_name(code.program, end.buffer.allocation)
    move = partial(_move_later, code, end, f"{verb} {name} once its last use is over{caveat}.")
    yield partial(move, whole_device=False, leave_loops=False)
    yield partial(move, whole_device=True, leave_loops=False)
    yield partial(move, whole_device=True, leave_loops=True)


def _move_later(
    code: UserCode, end: Access, summary: str, whole_device: bool, leave_loops: bool
) -> Change:
    """Move a free or an unregistration after the buffer's last use, and wait for that use."""
    line, node = _written_call(code, end.call)
    statement = line.file.statement_of(node)
    change = Change(summary)
    draft = change.draft(line.file)
    draft.delete(statement)

    last = _last_use(code, end)
    place = _holding(code, last, line, leave_loops)
    if wait := _wait_for_uses(change, code, end, line.at(place), whole_device):
        draft.after(place, wait)
    if end.verb == "frees":  # A free must also follow the buffer's unregistration.
        last = max(last, _last_unregistration(code, end))
    draft.after(_holding(code, last, line, leave_loops), draft.code(statement))
    return change


def _written_call(code: UserCode, index: int) -> tuple[SourceLine, ast.Call]:
    line = code.line_of(index)
    node = line.call_of(function_name(code.program.calls[index]))
    if node is None:
        raise NoEdit
    return line, node


def _uses(code: UserCode, access: Access) -> list[int]:
    """The calls that read or write the allocation of an access."""
    return [
        index
        for index, call in enumerate(code.program.calls)
        if any(buffer.allocation == access.buffer.allocation for buffer in call.reads + call.writes)
    ]


def _last_use(code: UserCode, access: Access) -> int:
    return max(_uses(code, access), default=access.call)


def _last_unregistration(code: UserCode, access: Access) -> int:
    """The last call that unregisters a part of the allocation of an access, or else -1."""
    found = (
        index
        for index, call in enumerate(code.program.calls)
        if call.op == "host_unregister" and call.subject.allocation == access.buffer.allocation
    )
    return max(found, default=-1)


def _holding(code: UserCode, index: int, line: SourceLine, leave_loops: bool = False) -> ast.stmt:
    """The statement in the function of `line` that leads to a call.

    That is a whole loop if `line` is outside it, or with `leave_loops`.
    """
    uses = [each for each in code.line_of(index).stack if each.shares_function(line)]
    if not uses:
        raise NoEdit
    loops = [loop for loop in uses[-1].loops if leave_loops or loop not in line.loops]
    return loops[-1] if loops else uses[-1].statement


def _wait_for_uses(
    change: Change, code: UserCode, access: Access, line: SourceLine, whole_device: bool
) -> str | None:
    """The code with which the CPU waits for a buffer's uses. None if no use is queued."""
    calls = code.program.calls
    if whole_device:
        dialect = dialect_of(code.program, calls[access.call].api)
        return spell(change, line, dialect, "wait_for_device")
    queued = [index for index in _uses(code, access) if calls[index].row.queued]
    if not queued:
        return None
    if len({calls[index].stream for index in queued}) > 1:
        raise NoEdit
    stream = code.stream(change, line, queued[-1])
    return spell(change, line, code.dialect(queued[-1]), "wait_for_stream", stream=stream)
