"""Changes for a block that goes back to its pool while a graph or a pointer still uses it."""

import ast

from streamsan.check.dialects import CUPY, dialect_of
from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.source_line import SourceLine
from streamsan.check.fixes.user_code import UserCode, spell, wrap
from streamsan.program.elements import array_name
from streamsan.program.model import Program


def copy_into(code: UserCode, allocation: int) -> Change:
    """Copy into a graph's input, where the user assigns its name, which the graph never sees."""
    program, line = code.program, _line_dropping(code, allocation)
    block = program.allocations[allocation]
    statement, *others = line.statements
    if others or not isinstance(statement, ast.Assign):
        raise NoEdit
    if [ast.unparse(target) for target in statement.targets] != [block.name]:
        raise NoEdit
    later_blocks = program.allocations[allocation + 1 :]
    is_replaced = any((b.name, b.size) == (block.name, block.size) for b in later_blocks)
    captured = {(c.captured.file, c.captured.line) for c in program.calls if c.captured}
    if not is_replaced or (line.file.name, line.number) in captured:
        raise NoEdit
    change = Change(f"Copy into {block.name}, since the graph reads its old memory.")
    value = line.file.segment(statement.value)
    copy = spell(change, line, dialect_of(program), "copy_into", array=block.name, value=value)
    change.draft(line.file).delete(statement)
    change.draft(line.file).after(statement, copy)
    return change


def keep(code: UserCode, allocation: int) -> Change:
    """Give the array a second name, just before it is dropped."""
    name, line = code.program.allocations[allocation].name, _line_dropping(code, allocation)
    if not line.sees(name):
        raise NoEdit
    change = Change(_keeping(code.program, allocation))
    draft = change.draft(line.file)
    draft.before(line.statement, f"{line.file.unused_name('kept')} = {name}")
    return change


def keep_all(code: UserCode, allocation: int, is_global: bool = False) -> Change:
    """Collect in a list every array that the allocating line makes."""
    block = code.program.allocations[allocation]
    line = code.line_at(block.site)
    if not line.targets:
        raise NoEdit
    change = Change(_keeping(code.program, allocation))
    draft = change.draft(line.file)
    kept = line.file.unused_name("kept")
    draft.before(line.outermost(line.scopes[-1 if is_global else 0]), f"{kept} = []")
    targets = [block.name] if block.name in line.targets else line.targets
    for target in targets:
        draft.after(line.statement, f"{kept}.append({target})")
    return change


def own_pool(code: UserCode, allocation: int) -> Change:
    """Allocate from a new pool. It is a global, since its memory would be freed along with it."""
    line = code.line_at(code.program.allocations[allocation].site)
    if code.program.uses_torch or hasattr(line.statements[0], "body"):
        raise NoEdit
    change = Change("Give this line a pool of its own, so that nothing else gets its blocks.")
    draft, top = change.draft(line.file), line.outermost(line.scopes[-1])
    pool = line.file.unused_name("own_pool")
    new_pool = spell(change, SourceLine(line.file, top.lineno), CUPY, "new_pool")
    draft.before(top, f"{pool} = {new_pool}")
    wrap(change, line, line.statements, spell(change, line, CUPY, "using_pool", pool=pool))
    return change


def _line_dropping(code: UserCode, allocation: int) -> SourceLine:
    lease = code.program.allocations[allocation].lease
    if not (lease and lease.drop):
        raise NoEdit
    return code.line_at(lease.drop.site)


def _keeping(program: Program, allocation: int) -> str:
    users = "a graph" if program.uses_torch else "a graph or a pointer"
    return f"Keep {array_name(program, allocation)} alive for as long as {users} uses its memory."
