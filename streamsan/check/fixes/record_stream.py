"""The writer that tells PyTorch's allocator of a second stream that uses a tensor."""

import ast

from streamsan.check.clocks import is_ordered_after
from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.pair import Pair
from streamsan.check.fixes.source_line import SourceLine
from streamsan.check.fixes.user_code import UserCode, add_after, result_name, returned, spell
from streamsan.program.elements import array_name
from streamsan.program.listing import stream_name
from streamsan.program.model import Allocation

_MOST_TENSORS = 16


def record_streams(change: Change, pair: Pair, at_other_end: bool = False) -> str:
    """Call `record_stream` on the first call's tensor, and on others that are in the same danger.

    The call goes where a tensor is made, if that is in a stream's `with` block, and otherwise
    where it is used. `at_other_end` reverses that choice.
    """
    code, program, use = pair.code, pair.program, pair.conflict.first
    blamed = program.allocations[use.buffer.allocation]
    for tensor, index in _endangered(pair):
        try:
            is_made_in_block = any(line.stream_block for line in code.line_at(tensor.site).stack)
            if is_made_in_block != at_other_end:
                _record_where_made(change, code, tensor, index)
            else:
                _record_where_used(change, code, tensor, index)
        except NoEdit:
            if tensor is blamed:
                raise
    stream = stream_name(program, pair.earlier.stream)
    return (
        f"Tell the allocator that {stream} uses {array_name(program, use.buffer.allocation)} too."
    )


def _endangered(pair: Pair) -> list[tuple[Allocation, int]]:
    """The first call's tensor, and the others that its stream uses and may lose in the same way.

    Each comes with the index of a call that uses it. Those of one line and size count as one.
    """
    program, stream = pair.program, pair.earlier.stream
    blamed = program.allocations[pair.conflict.first.buffer.allocation]
    found = {(blamed.site, blamed.size): (blamed, pair.first)}
    for index, call in enumerate(program.calls[: pair.second]):
        is_pending = not is_ordered_after(pair.ordering.started[pair.second], stream, index)
        if call.stream != stream or not call.row.queued or not is_pending:
            continue
        for buffer in call.buffers:
            tensor = program.allocations[buffer.allocation]
            if _is_unguarded(pair, tensor, blamed) and len(found) < _MOST_TENSORS:
                found.setdefault((tensor.site, tensor.size), (tensor, index))
    return list(found.values())


def _is_unguarded(pair: Pair, tensor: Allocation, blamed: Allocation) -> bool:
    """Whether a block goes back where the blamed one does, is reused, and has no record_stream."""
    lease = tensor.lease
    if not (lease and lease.drop and blamed.lease and lease.stream == blamed.lease.stream):
        return False
    is_recorded = any(stream == pair.earlier.stream for stream, _ in lease.drop.awaited)
    return not is_recorded and lease.drop.next_allocation < len(pair.program.allocations)


def _record_where_made(change: Change, code: UserCode, tensor: Allocation, use: int) -> None:
    line = _line_naming(code, tensor)
    anchor = _end_of_making(line)
    stream = code.stream(change, line.at(anchor), use)

    def record(array: str) -> str:
        return spell(change, line, code.dialect(use), "record_stream", array=array, stream=stream)

    targets = [tensor.name] if tensor.name in line.targets else line.targets
    change.doubt_unless(len(targets) < 2)
    for target in targets or [result_name(line)]:
        if tensors := _tensors_in(line, target, tensor):
            each = line.file.unused_name("tensor")
            add_after(change, line, anchor, f"for {each} in {tensors}:\n    {record(each)}")
        else:
            add_after(change, line, anchor, record(target))


def _line_naming(code: UserCode, tensor: Allocation) -> SourceLine:
    """The innermost line that assigns or returns a new tensor, if possible in a stream's block."""
    stack = code.line_at(tensor.site).stack[::-1]
    in_block = [s for s in stack if s.stream_block and (s.targets or returned(s.statement))]
    lines = in_block or [line for line in stack if line.targets]
    if not lines:
        raise NoEdit
    return lines[0]


def _tensors_in(line: SourceLine, target: str, tensor: Allocation) -> str | None:
    """The expression to loop over, if a target holds a collection of tensors."""
    value = getattr(line.statements[-1], "value", None) if len(line.targets) < 2 else None
    if isinstance(value, ast.Dict | ast.DictComp) or tensor.name.startswith(f"{target}['"):
        return f"{target}.values()"
    if isinstance(value, ast.List | ast.Tuple | ast.ListComp):
        return target
    return target if tensor.name.startswith(f"{target}[") else None


def _end_of_making(line: SourceLine) -> ast.stmt:
    """The line's `with` block unless that yields, or the wait that follows it."""
    anchor, block = line.statement, line.stream_block
    if block and not any(isinstance(node, ast.Yield) for node in ast.walk(block)):
        anchor = block
    siblings = line.file.blocks[anchor]
    if anchor is not siblings[-1]:
        following = siblings[siblings.index(anchor) + 1]
        if isinstance(following, ast.Expr) and ".wait_" in ast.unparse(following):
            return following
    return anchor


def _record_where_used(change: Change, code: UserCode, tensor: Allocation, use: int) -> None:
    own = code.line_of(use)
    line = next((line for line in reversed(own.stack) if line.reads(tensor.name)), None)
    name = tensor.name
    if line is None:
        line, name = own, ast.unparse(own.operand(code.program.calls[use].api))
    stream = code.stream(change, line, use, at_call=line == own)
    record = spell(change, line, code.dialect(use), "record_stream", array=name, stream=stream)
    change.draft(line.file).before(line.statement, record)
