"""Changes to traced code that keep memory for as long as it is used. The best come first."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from lablib.checker.dialects import CUPY, dialect_of
from lablib.checker.fixes.source import Attempt, Change, NoEdit
from lablib.checker.fixes.spots import Spot
from lablib.checker.fixes.syntax import LOOPS
from lablib.checker.fixes.traced_source import (
    TracedSource,
    add_after,
    result_name,
    returned,
    say,
    wrap,
)
from lablib.checker.model import Access, Fault
from lablib.programs.elements import array_name
from lablib.programs.listing import stream_name
from lablib.programs.model import Allocation, Program

_MOST_RECORDED = 16


def fault_attempts(source: TracedSource, program: Program, fault: Fault) -> Iterator[Attempt]:
    if fault.situation == "pool reuse":
        dropped = min(access.buffer.allocation for access in fault.accesses)
        for writer in (_refill, _keep, _keep_all, partial(_keep_all, depth=-1), _own_pool):
            yield partial(writer, source, program, dropped)
    elif fault.situation == "copy arguments":
        yield partial(_default_kind, source, program, fault.access.call)
    elif fault.earlier and fault.earlier.verb in ("frees", "unregisters", "registers"):
        yield partial(_end_later, source, program, fault.earlier)


def record_streams(
    change: Change, source: TracedSource, program: Program, use: Access, elsewhere: bool
) -> str:
    """Mark every tensor that one stream allocates and drops, and the stream of `use` works on.

    That is done where a side stream makes them, or else where they are used. `elsewhere` swaps.
    """
    stream, blamed = program.calls[use.call].stream, program.allocations[use.buffer.allocation]
    shared = {(blamed.site, blamed.size): (blamed, use.call)}
    for index, call in enumerate(program.calls):
        for buffer in call.buffers if call.stream == stream and call.row.queued else ():
            made = program.allocations[buffer.allocation]
            if _home(program, made) == _home(program, blamed) and len(shared) < _MOST_RECORDED:
                shared.setdefault((made.site, made.size), (made, index))
    for made, index in shared.values():
        with suppress(*[NoEdit] * (made is not blamed)):
            is_made_aside = any(spot.stream_block for spot in source.spot(made.site).way)
            record = _record_when_made if is_made_aside != elsewhere else _record_when_used
            record(change, source, made, index)
    name = array_name(program, use.buffer.allocation)
    return f"Tell the allocator that {stream_name(program, stream)} uses {name} too."


def _home(program: Program, made: Allocation) -> int | None:
    """The stream that gets a block back, if anything is allocated after that."""
    if made.lease and (drop := made.lease.drop) and drop.next_allocation < len(program.allocations):
        return made.lease.stream
    return None


def _record_when_made(change: Change, source: TracedSource, made: Allocation, use: int) -> None:
    way = source.spot(made.site).way[::-1]
    way = [spot for spot in way if spot.targets or (spot.stream_block and returned(spot.statement))]
    if not way:
        raise NoEdit
    spot = next((spot for spot in way if spot.stream_block), way[0])
    anchor = _end_of_making(spot)
    stream = source.stream(change, spot.at(anchor), use)
    record = partial(say, change, spot, source.dialect(use), "record_stream", stream=stream)
    value = getattr(spot.row[-1], "value", None) if len(spot.targets) < 2 else None
    for target in [*map(ast.unparse, spot.targets)] or [result_name(spot)]:
        key = made.name.removeprefix(target) if made.name.startswith(f"{target}[") else ""
        is_dict = isinstance(value, ast.Dict | ast.DictComp) or key.startswith("['")
        if key or is_dict or isinstance(value, ast.List | ast.Tuple | ast.ListComp):
            each = next(spot.file.unused_names("tensor"))
            code = f"for {each} in {target}{'.values()' * is_dict}:\n    {record(array=each)}"
        else:
            code = record(array=target)
        add_after(change, spot, anchor, code)


def _end_of_making(spot: Spot) -> ast.stmt:
    """The line's `with` block unless that yields, or the wait that follows it."""
    anchor, block = spot.statement, spot.stream_block
    if block and not any(isinstance(node, ast.Yield) for node in ast.walk(block)):
        anchor = block
    siblings = spot.file.blocks[anchor]
    for following in siblings[siblings.index(anchor) + 1 :][:1]:
        if isinstance(following, ast.Expr) and ".wait_" in ast.unparse(following):
            return following
    return anchor


def _record_when_used(change: Change, source: TracedSource, made: Allocation, use: int) -> None:
    own, api = source.spot_of(use), source.program.calls[use].api
    spot = next((spot for spot in reversed(own.way) if spot.mentions(made.name)), own)
    name = made.name if spot.mentions(made.name) else ast.unparse(own.operand(api))
    stream = source.stream(change, spot, use, is_its_line=spot == own)
    code = say(change, spot, source.dialect(use), "record_stream", array=name, stream=stream)
    change[spot.file].before(spot.statement, code)


def _refill(source: TracedSource, program: Program, allocation: int) -> Change:
    """A graph's input is given new values by assigning its name, which the graph never sees."""
    made = program.allocations[allocation]
    spot = source.spot(made.lease and made.lease.drop and made.lease.drop.site)
    successors = (a for a in program.allocations[allocation + 1 :] if a.size == made.size)
    is_captured = any(
        call.captured and call.captured[:2] == (spot.file.name, spot.line) for call in program.calls
    )
    match spot.row:
        case [ast.Assign([target], value) as statement] if ast.unparse(target) == made.name:
            if not is_captured and any(other.name == made.name for other in successors):
                change = Change(f"Copy into {made.name}, since the graph reads its old memory.")
                names = {"array": made.name, "value": spot.file.segment(value)}
                code = say(change, spot, dialect_of(program), "copy_into", **names)
                change[spot.file].delete(statement)
                change[spot.file].after(statement, code)
                return change
    raise NoEdit


def _keep(source: TracedSource, program: Program, allocation: int) -> Change:
    made, change = program.allocations[allocation], _keeping(program, allocation)
    spot = source.spot(made.lease and made.lease.drop and made.lease.drop.site)
    if not spot.sees(made.name):
        raise NoEdit
    draft = change[spot.file]
    draft.before(spot.statement, f"{draft.new_name('kept')} = {made.name}")
    return change


def _keep_all(source: TracedSource, program: Program, allocation: int, depth: int = 0) -> Change:
    spot, change = source.spot(program.allocations[allocation].site), _keeping(program, allocation)
    if not spot.targets:
        raise NoEdit
    draft = change[spot.file]
    name = draft.new_name("kept")
    draft.before(spot.outermost(spot.scopes[depth]), f"{name} = []")
    targets, own = list(map(ast.unparse, spot.targets)), program.allocations[allocation].name
    for target in [own] if own in targets else targets:
        draft.after(spot.statement, f"{name}.append({target})")
    return change


def _keeping(program: Program, allocation: int) -> Change:
    users = "a graph" if program.uses_torch else "a graph or a pointer"
    name = array_name(program, allocation)
    return Change(f"Keep {name} alive for as long as {users} uses its memory.")


def _own_pool(source: TracedSource, program: Program, allocation: int) -> Change:
    """The pool is a global, since its memory would be freed along with it."""
    spot = source.spot(program.allocations[allocation].site)
    change = Change("Give this line a pool of its own, so that nothing else gets its blocks.")
    if program.uses_torch or hasattr(spot.row[0], "body"):
        raise NoEdit
    draft, top = change[spot.file], spot.outermost(spot.scopes[-1])
    pool = draft.new_name("own_pool")
    draft.before(top, f"{pool} = {say(change, Spot(spot.file, top.lineno), CUPY, 'new_pool')}")
    wrap(change, spot, spot.row, say(change, spot, CUPY, "using_pool", pool=pool))
    return change


def _default_kind(source: TracedSource, program: Program, index: int) -> Change:
    api, spot = program.calls[index].api, source.spot_of(index)
    change, node = Change("Let the pointers decide the copy's kind."), spot.call_of(api)
    if node is None or len(node.args) < 4:
        raise NoEdit
    kind = say(change, spot, dialect_of(program, api), "default_kind")
    change[spot.file].replace(node.args[3], kind)
    return change


def _end_later(source: TracedSource, program: Program, access: Access) -> Change:
    """Move a free or an unregistration after the last use, or write the one that is missing."""
    call, spot = program.calls[access.call], source.spot_of(access.call)
    number = call.subject.allocation
    uses = (c for c in program.calls if any(b.allocation == number for b in c.reads + c.writes))
    beside = [each for each in source.spot([call, *uses][-1].site).way if each.is_beside(spot)]
    node, verb = spot.call_of(call.api or call.op), "Free" if "free" in call.op else "Unregister"
    if node is None or not node.args or not beside:
        raise NoEdit
    change = Change(f"{verb} {array_name(program, number)} once its last use is over.")
    draft, anchor = change[spot.file], beside[-1].statement
    for outer in beside[-1].around:
        if isinstance(outer, LOOPS) and outer not in spot.around:
            anchor = outer
    if access.verb == "registers":
        function = ast.unparse(node.func).replace("Register", "Unregister")
        function = function.replace("host_register", "host_unregister")
        code = f"{function}({spot.file.segment(node.args[0])})"
    else:
        code = draft.code(spot.statement, {})
        draft.delete(spot.statement)
    draft.after(anchor, say(change, spot, dialect_of(program, call.api), "wait_for_device"))
    draft.after(anchor, code)
    return change
